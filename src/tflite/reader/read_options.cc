#include "tflite/reader/read_options.h"

#include <span>

#include "tflite/reader/option_decoder.h"

namespace tflare::tflite {
namespace {

/// The OptionDecoder's source for a file.
struct TableSource {
  const FlatTable& table;

  template <typename T>
  void read(const OptionField& field, T& value) const {
    value = table.scalar<T>(field.slot, value);
  }
  template <typename T>
  void read(const OptionField& field, std::vector<T>& values) const {
    values = table.vector<T>(field.slot);
  }
  void read(const OptionField& field, bool& value) const { value = table.flag(field.slot, value); }
  void read(const OptionField& field, std::string& text) const { text = table.string(field.slot); }
  void skip(const auto& /*value*/) const {}
};

void read_union(const FlatTable& operator_table, int type_slot, int table_slot,
                std::span<const std::string_view> table_names, Operator& op) {
  const size_t type = operator_table.scalar<uint8_t>(type_slot);
  if (type == 0) return;
  if (type >= table_names.size()) {
    const char* suffix = table_slot == OperatorSlot::kBuiltinOptions ? "" : "_2";
    op.unsupported_reason = format("builtin_options{} has the unknown table type {}", suffix, type);
    return;
  }
  if (!operator_table.has(table_slot)) return;

  // Any table but the op's own has no known slots, so it must be empty.
  const FlatTable table = operator_table.table(table_slot);
  int known_slot_count = 0;
  visit_default_options(op.code, [&]<typename Options>(Options defaults) {
    if (Options::kName != table_names[type]) return;
    OptionDecoder(TableSource{table}, op).decode(std::move(defaults));
    known_slot_count = Options::kSlotCount;
  });
  if (const std::optional<int> slot = table.find_field_from(known_slot_count)) {
    op.unsupported_reason = format("field {} of {} is unknown for this op", *slot, table_names[type]);
  }
}

}  // namespace

void read_options(const FlatTable& operator_table, Operator& op) {
  using Slot = OperatorSlot;
  read_union(operator_table, Slot::kBuiltinOptionsType, Slot::kBuiltinOptions, kBuiltinOptionsNames, op);
  read_union(operator_table, Slot::kBuiltinOptions2Type, Slot::kBuiltinOptions2, kBuiltinOptions2Names, op);
}

}  // namespace tflare::tflite

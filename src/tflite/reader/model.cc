#include "tflite/reader/model.h"

#include <locale>

#include "base/error.h"

namespace tflare::tflite {

std::optional<DataType> to_data_type(ElementType type) {
  switch (type) {
    case ElementType::kFloat32: return DataType::kF32;
    case ElementType::kFloat16: return DataType::kF16;
    case ElementType::kBool: return DataType::kBool;
    case ElementType::kInt4: return DataType::kI4;
    case ElementType::kInt8: return DataType::kI8;
    case ElementType::kUint8: return DataType::kU8;
    case ElementType::kInt16: return DataType::kI16;
    case ElementType::kUint16: return DataType::kU16;
    case ElementType::kInt32: return DataType::kI32;
    case ElementType::kUint32: return DataType::kU32;
    case ElementType::kInt64: return DataType::kI64;
    default: return std::nullopt;
  }
}

std::string get_name(ElementType type) {
  const auto index = static_cast<uint8_t>(type);
  if (index >= kEnumNames<ElementType>.size()) return format("type {}", int{index});
  std::string text(kEnumNames<ElementType>[index]);
  for (char& character : text) character = std::tolower(character, std::locale::classic());
  return text;
}

std::string get_name(Builtin code) {
  const auto index = static_cast<uint32_t>(code);
  return index < kEnumNames<Builtin>.size() ? std::string(kEnumNames<Builtin>[index]) : format("builtin {}", index);
}

std::string get_name(const Operator& op) {
  if (op.code != Builtin::CUSTOM) return get_name(op.code);
  // The name goes into one-line messages.
  std::string text = op.custom_name;
  for (char& character : text) {
    if (character < ' ' || character > '~') character = '?';
  }
  return text;
}

std::string get_op_label(const Operator& op, int index) {
  return format("{} {}", op.host_index >= 0 ? op.host_index : index, get_name(op));
}

}  // namespace tflare::tflite

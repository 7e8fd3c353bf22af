#include "tflite/lowering/op_table.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "tflite/reader/op_versions.h"

namespace tflare::tflite {
namespace {

struct OpFamily {
  std::string_view title;
  OpRows rows;
};

const std::vector<OpFamily>& get_op_families() {
  static const std::vector<OpFamily> table = {
      {"Elementwise", get_elementwise_ops()},
      {"Types and quantization", get_conversion_ops()},
      {"Convolutions and matrix multiplications", get_contraction_ops()},
      {"Pooling", get_pooling_ops()},
      {"Resizing", get_resize_ops()},
      {"Reductions", get_reduction_ops()},
      {"Normalization", get_normalization_ops()},
      {"Shapes and constants", get_shape_ops()},
      {"Slicing and concatenation", get_slicing_ops()},
      {"Padding and rearranging", get_data_movement_ops()},
      {"Gathers", get_gather_ops()},
      {"Scatters and segments", get_scatter_ops()},
      {"StableHLO indexing and windows", get_stablehlo_ops()},
      {"Recurrent layers", get_recurrent_ops()},
      {"Control flow and variables", get_control_flow_ops()},
      {"Detection", get_detection_ops()},
      {"Image warps and landmarks", get_image_warp_ops()},
      {"Fourier transforms and audio", get_audio_ops()},
      {"Transformers", get_transformer_ops()},
      {"Hashing", get_hashing_ops()},
  };
  return table;
}

const OpRow* find_row(const Operator& op) {
  using Key = decltype(OpRow::op);
  static const std::map<Key, const OpRow*> index = [] {
    std::map<Key, const OpRow*> rows;
    for (const OpFamily& family : get_op_families()) {
      for (const OpRow& row : family.rows) {
        const bool is_only_row_of_op = rows.emplace(row.op, &row).second;
        TFLARE_CHECK(is_only_row_of_op);
      }
    }
    return rows;
  }();
  const auto found = index.find(op.code == Builtin::CUSTOM ? Key(op.custom_name) : Key(op.code));
  return found == index.end() ? nullptr : found->second;
}

std::string_view get_unsupported_reason(Builtin code) {
  using enum Builtin;
  switch (code) {
    case UNIQUE:
    case WHERE: return "its output's shape depends on data";
    case RANDOM_STANDARD_NORMAL:
    case RANDOM_UNIFORM:
    case MULTINOMIAL:
    case STABLEHLO_RNG_BIT_GENERATOR: return "random ops are not supported";
    case HASHTABLE:
    case HASHTABLE_FIND:
    case HASHTABLE_IMPORT:
    case HASHTABLE_SIZE:
    case SKIP_GRAM: return "string ops are not supported";
    case CALL:
    case CONCAT_EMBEDDINGS:
    case DELEGATE:
    case PLACEHOLDER_FOR_GREATER_OP_CODES: return "the schema reserves this code, and no runtime defines it";
    default:
      return static_cast<uint32_t>(code) >= kEnumNames<Builtin>.size()
                 ? "its builtin code is newer than this version of tflare"
                 : "LiteRT's runtimes do not run this StableHLO op either";
  }
}

std::string get_row_name(const OpRow& row) {
  return std::visit(Overloaded{[](Builtin code) { return get_name(code); },
                               [](std::string_view custom) { return std::string(custom); }},
                    row.op);
}

/// The CPU takes the output's type from the options if they set one, and the lowerings take it from the tensor.
void require_declared_output_type(const OpContext& c) {
  const ElementType type = get_output_type(c.op);
  if (type == ElementType::kFloat32) return;
  require(type == c.declared_output().type, "output 0 has type {}; expected output_type={} from the options",
          c.declared_output().type, type);
}

}  // namespace

void lower_operator(OpContext& c) {
  for (const CustomOp& custom : c.lowering.custom_ops) {
    if (c.op.code == Builtin::CUSTOM && custom.name == c.op.custom_name) return lower_custom_op(c, custom);
  }
  if (const OpRow* row = find_row(c.op)) {
    require_known_format(c.op);
    require_declared_output_type(c);
    return row->lower(c);
  }
  require_supported(c.op.code == Builtin::CUSTOM, "{}", get_unsupported_reason(c.op.code));
  require_supported(!c.op.custom_name.starts_with("Flex"),
                    "Flex ops need TensorFlow; convert the model with builtins only");
  fail(ErrorKind::kUnsupported, "this custom op is unknown; define it with tflare::CustomOp");
}

std::string describe_ops() {
  std::string sections;
  const auto add_row = [&](const std::vector<std::string>& names, std::string_view note) {
    const auto cell = names | std::views::join_with(std::string_view("`, `")) | std::ranges::to<std::string>();
    sections += format("| `{}` | {} |\n", cell, note);
  };
  int builtin_count = 0;
  int custom_op_count = 0;
  for (const OpFamily& family : get_op_families()) {
    std::map<std::string_view, std::vector<std::string>> by_note;
    for (const OpRow& row : family.rows) {
      by_note[row.note].push_back(get_row_name(row));
      ++(std::holds_alternative<Builtin>(row.op) ? builtin_count : custom_op_count);
    }
    sections += format("\n### {}\n\n| Ops | Notes |\n|---|---|\n", family.title);
    for (auto& [note, names] : by_note) {
      std::ranges::sort(names);
      add_row(names, note);
    }
  }
  std::map<std::string_view, std::vector<std::string>> unsupported_by_reason;
  for (int code = 0; code < std::ssize(kEnumNames<Builtin>); ++code) {
    const Operator op{.code = Builtin{code}};
    if (op.code != Builtin::CUSTOM && !find_row(op))
      unsupported_by_reason[get_unsupported_reason(op.code)].push_back(get_name(op.code));
  }
  sections += "\n## Unsupported builtins\n\n| Ops | Reason |\n|---|---|\n";
  for (const auto& [reason, names] : unsupported_by_reason) add_row(names, reason);
  return format(
      "# Ops\n\ntflare runs {} builtins and {} custom ops, each on every back end. [Models](models.md) covers types, "
      "quantization,\nshapes, state and limits.\n\nThis page is generated from the op table, by "
      "`TFLARE_WRITE_DOCS=1 build/tflare_tests --gtest_filter='OpTable*'`.\n\n## Supported ops\n{}",
      builtin_count, custom_op_count, sections);
}

}  // namespace tflare::tflite

#include "ir/legalize/legalize.h"

#include "ir/traverse.h"

namespace tflare {
namespace {

void widen_loads(Kernel& kernel) {
  rewrite_statements(kernel.body, [&](Statement statement, Block& out) {
    const auto* load = std::get_if<stmt::Load>(&statement.kind);
    if (load == nullptr || load->bytes >= 4) return out.push_back(std::move(statement));
    const Expr loaded_word = Expr::variable(kernel.variables++, DataType::kU32);
    const Expr& offset = load->from.offset;
    out.push_back({stmt::Load{{loaded_word}, {load->from.memory, offset / 4 * 4}, 4, load->mask}});
    out.push_back({stmt::Let{load->words[0], extract_narrow_load(loaded_word, offset, load->bytes)}});
  });
}

}  // namespace

Kernel legalize(Kernel kernel, const Target& target) {
  expand_math(kernel, target);
  if (!target.int64) split_int64(kernel);
  fit_texels(kernel);
  if (!target.narrow_access) widen_loads(kernel);
  return kernel;
}

}  // namespace tflare

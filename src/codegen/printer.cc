#include "codegen/printer.h"

#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {

Printer::Printer(const Kernel& kernel, bool is_glsl) : kernel_(kernel), is_glsl_(is_glsl) {
  for_each_statement(kernel.body, [this](const StatementInfo& info) {
    for (const Expr* operand : info.operands) count_uses(*operand);
  });
}

void Printer::count_uses(const Expr& expr) {
  if (expr.args().empty() || ++uses_[expr.hash()] > 1) return;
  for (const Expr& arg : expr.args()) count_uses(arg);
}

std::string Printer::print() && {
  write_block(format_signature(), [this] {
    write_prologue();
    write(kernel_.body);
    write_epilogue();
  });
  return std::move(out_);
}

void Printer::fail_unsupported_statement() {
  fail(ErrorKind::kInternal,
       "internal error: the Target has a capability whose statement the printer does not support");
}

std::string_view Printer::get_type_name(DataType type) {
  switch (type) {
    case DataType::kBool: return "bool";
    case DataType::kI32: return "int";
    case DataType::kU32: return "uint";
    case DataType::kI64: return "long";
    default: return "float";
  }
}

std::string Printer::get_words_type(std::string_view vector, size_t count) {
  return count == 1 ? "uint" : format("{}{}", vector, count);
}

std::string Printer::get_component_suffix(size_t i, size_t count) {
  return count == 1 ? "" : std::string{'.', "xyzw"[i]};
}

std::string Printer::join_with_commas(std::span<const std::string> items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

void Printer::write_line(std::string_view text) { out_.append(indent_, ' ').append(text).push_back('\n'); }

void Printer::write_block(const std::string& opening, const std::function<void()>& body) {
  write_line(opening.empty() ? "{" : opening + " {");
  indent_ += 2;
  temporaries_.nested(body);
  indent_ -= 2;
  write_line("}");
}

void Printer::write_guarded(const Expr& condition, const std::function<void()>& body) {
  write_block(condition.is(1) ? "" : format("if ({})", format_expr(condition)), body);
}

void Printer::declare(std::span<const Expr> variables, bool zeroed) {
  const DataType type = variables.front().type();
  std::vector<std::string> names = format_exprs(variables);
  if (zeroed) {
    for (std::string& name : names) name += " = " + format_expr(Expr::constant(type, 0));
  }
  line("{} {};", get_type_name(type), join_with_commas(names));
}

std::string Printer::get_temporary(const Hash& key, std::string_view type, const std::function<std::string()>& value) {
  if (const std::string* name = temporaries_.find(key)) return *name;
  const std::string initializer = value();
  const std::string& name = temporaries_.add(key, format("t{}", temporary_count_++));
  line("{} {} = {};", type, name, initializer);
  return name;
}

std::string Printer::format_atom(const Expr& expr) {
  if (expr.args().empty()) return format_operation(expr);
  return get_temporary(expr.hash(), get_type_name(expr.type()), [&] { return format_operation(expr); });
}

std::string Printer::format_expr(const Expr& expr) {
  constexpr size_t kMaxInlineLength = 80;
  if (expr.args().empty() || temporaries_.find(expr.hash()) != nullptr) return format_atom(expr);
  const auto uses = uses_.find(expr.hash());
  if (uses == uses_.end() || uses->second > 1) return format_atom(expr);
  std::string written = format_operation(expr);
  if (written.size() <= kMaxInlineLength) return written;
  return get_temporary(expr.hash(), get_type_name(expr.type()), [&] { return written; });
}

std::vector<std::string> Printer::format_exprs(std::span<const Expr> exprs) {
  std::vector<std::string> result;
  for (const Expr& expr : exprs) result.push_back(format_expr(expr));
  return result;
}

void Printer::write(const Block& statements) {
  for (const Statement& statement : statements) {
    const auto* load = std::get_if<stmt::Load>(&statement.kind);
    const auto* store = std::get_if<stmt::Store>(&statement.kind);
    const Image* image = find_image(kernel_, load != nullptr    ? load->from.memory
                                             : store != nullptr ? store->to.memory
                                                                : kShared);
    if (image == nullptr) {
      std::visit([this](const auto& kind) { this->write(kind); }, statement.kind);
    } else if (load != nullptr) {
      write_texel(*load, *image);
    } else {
      write_texel(*store, *image);
    }
  }
}

void Printer::define(const Expr& variable, const Expr& value) {
  const std::string initializer = format_expr(value);
  line("{} {} = {};", get_type_name(variable.type()), format_expr(variable), initializer);
}

void Printer::write(const stmt::Assign& s) {
  const std::string value = format_expr(s.value);
  line("{} = {};", format_expr(s.variable), value);
}

std::string Printer::write_loop_preamble(const stmt::For& loop) {
  std::string count = format_atom(loop.count);
  line("#pragma unroll {}", loop.unroll);
  return count;
}

void Printer::write(const stmt::For& s) {
  const std::string count = write_loop_preamble(s);
  write_block(format("for (int {0} = 0; {0} < {1}; ++{0})", format_expr(s.variable), count), [&] { write(s.body); });
}

void Printer::write(const stmt::If& s) {
  write_guarded(s.condition, [&] { write(s.body); });
}

}  // namespace tflare

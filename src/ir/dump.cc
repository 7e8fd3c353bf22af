#include "ir/dump.h"

#include "base/error.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

/// Printed as a tree, an expression can be exponentially larger than it is in memory.
constexpr int kMaxPrintedNodes = 200;

bool is_within_node_budget(const Expr& expr, int& budget) {
  if (--budget < 0) return false;
  for (const Expr& arg : expr.args()) {
    if (!is_within_node_budget(arg, budget)) return false;
  }
  return true;
}

std::string format_expressions(const std::vector<const Expr*>& exprs) {
  std::string text;
  for (const Expr* expr : exprs) {
    if (!text.empty()) text += ", ";
    int budget = kMaxPrintedNodes;
    if (!expr->defined()) {
      text += "undefined";
    } else {
      text += is_within_node_budget(*expr, budget) ? to_string(*expr) : format("{}(...)", get_name(expr->op()));
    }
  }
  return text;
}

void append_block(const Block& block, size_t indent, std::string& text) {
  for (const Statement& statement : block) {
    text.append(indent, ' ').append(to_string(statement)).push_back('\n');
    if (const Block* body = get_statement_info(statement).body) append_block(*body, indent + 2, text);
  }
}

}  // namespace

std::string to_string(const Statement& statement) {
  const StatementInfo info = get_statement_info(statement);
  std::string text = info.definitions.empty() ? "" : format_expressions(info.definitions) + " = ";
  text += info.name;
  for (const MemoryUse& use : info.memory) {
    text += use.memory < 0 ? format(".{}:{}", use.memory == kShared ? "shared" : "remote_shared", use.bytes)
                           : format(".binding{}:{}", use.memory, use.bytes);
  }
  for (const int attribute : info.attributes) text += format(".{}", attribute);
  return info.operands.empty() ? text : format("{} {}", text, format_expressions(info.operands));
}

std::string to_string(const Kernel& kernel) {
  std::string text = format("kernel: {} groups of {} threads, {} bindings, {} shared bytes\n", kernel.groups,
                            kernel.threads, kernel.bindings.size(), kernel.shared_bytes);
  append_block(kernel.body, 2, text);
  return text;
}

}  // namespace tflare

#include <algorithm>
#include <set>

#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

/// Whether one of `users` needs a variable that `definers` bring into scope.
bool uses_definitions(std::span<const Statement> users, std::span<const Statement> definers) {
  std::set<int> defined;
  for (const Statement& statement : definers) {
    for (const Expr* variable : get_statement_info(statement).definitions) defined.insert(variable->id());
  }
  std::vector<Expr> operands;
  const auto collect = [&](const StatementInfo& info) {
    for (const Expr* operand : info.operands) operands.push_back(*operand);
  };
  for (const Statement& statement : users) {
    const StatementInfo info = get_statement_info(statement);
    collect(info);
    if (info.body != nullptr) for_each_statement(*info.body, collect);
  }
  bool found = false;
  walk(operands, [&](const Expr& subexpression) {
    found = found || (subexpression.op() == Op::kVariable && defined.contains(subexpression.id()));
  });
  return found;
}

/// Appends a statement that has an effect only where `condition` holds, but defines its variables everywhere.
void append_predicated(Statement statement, const Expr& condition, Block& out) {
  if (auto* load = std::get_if<stmt::Load>(&statement.kind)) {
    load->mask = condition & load->mask;
  } else if (!std::holds_alternative<stmt::Let>(statement.kind) &&
             !std::holds_alternative<stmt::Declare>(statement.kind)) {
    statement = {stmt::If{condition, {std::move(statement)}}};
  }
  out.push_back(std::move(statement));
}

/// Appends `body`, with each segment between its barriers under `condition`.
void append_guarded_segments(Block body, const Expr& condition, Block& out) {
  for (auto start = body.begin(); start != body.end();) {
    const auto end = std::find_if(start, body.end(), contains_barrier);
    if (uses_definitions({end, body.end()}, {start, end})) {
      for (; start != end; ++start) append_predicated(std::move(*start), condition, out);
    } else if (start != end) {
      out.push_back({stmt::If{condition, {std::make_move_iterator(start), std::make_move_iterator(end)}}});
    }
    if (end == body.end()) return;
    if (auto* loop = std::get_if<stmt::For>(&end->kind)) {
      if (!loop->count.is_constant()) loop->count = select(condition, loop->count, 0);
      Block guarded;
      append_guarded_segments(std::move(loop->body), condition, guarded);
      loop->body = std::move(guarded);
    }
    out.push_back(std::move(*end));
    start = end + 1;
  }
}

}  // namespace

bool contains_barrier(const Statement& statement) {
  const Block* body = get_statement_info(statement).body;
  return std::holds_alternative<stmt::Barrier>(statement.kind) ||
         (body != nullptr && std::ranges::any_of(*body, contains_barrier));
}

bool lift_barriers(Kernel& kernel) {
  bool moved = false;
  rewrite_statements(kernel.body, [&](Statement statement, Block& out) {
    auto* branch = std::get_if<stmt::If>(&statement.kind);
    if (branch == nullptr || !contains_barrier(statement)) return out.push_back(std::move(statement));
    append_guarded_segments(std::move(branch->body), branch->condition, out);
    moved = true;
  });
  return moved;
}

}  // namespace tflare

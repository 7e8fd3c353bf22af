// A uniform view of statements, for the passes that treat all kinds alike.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ir/kernel.h"

namespace tflare {

struct MemoryUse {
  /// As in Address.
  int memory = kShared;
  int bytes = 0;
  bool writes = false;
};

/// All the fields of a statement.
struct StatementInfo {
  /// For dumps and hashes. To test a statement's kind, use `is`.
  std::string_view name;
  std::vector<const Expr*> definitions = {};
  /// An Assign's variable is its first operand.
  std::vector<const Expr*> operands = {};
  std::vector<MemoryUse> memory = {};
  std::vector<int> attributes = {};
  const Block* body = nullptr;
  const Statement* statement = nullptr;

  template <typename... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(statement->kind) || ...);
  }
};

StatementInfo get_statement_info(const Statement& statement);

/// Visits nested statements too, each before its body.
void for_each_statement(const Block& block, const std::function<void(const StatementInfo&)>& visit);
void for_each_memory_use(const Kernel& kernel, const std::function<void(const MemoryUse&)>& visit);

void rewrite_operands(Statement& statement, const std::function<Expr(const Expr&)>& rewrite);

/// Rebuilds a block, innermost statements first. `rule` appends to its second argument what replaces a statement.
void rewrite_statements(Block& block, const std::function<void(Statement, Block&)>& rule);

}  // namespace tflare

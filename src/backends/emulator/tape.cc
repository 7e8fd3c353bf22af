#include "backends/emulator/tape.h"

#include <algorithm>

#include "ir/traverse.h"

namespace tflare::emulator {
namespace {

class TapeWriter {
 public:
  explicit TapeWriter(const Kernel& kernel) : variables_(kernel.variables), blocks_(1) {
    variables_[kGroupVariable] = {kGroupVariable, 1};
    variables_[kThreadVariable] = {kThreadVariable, 0};
    tape_.body = write(kernel.body);
    tape_.setup = std::move(blocks_.front());
  }

  Tape take() && { return std::move(tape_); }

 private:
  struct Value {
    int register_index = 0;
    /// Which of the open blocks computes it.
    size_t depth = 0;
    bool is_mutable = false;
  };

  Value get_value(const Expr& expr) {
    if (expr.op() == Op::kVariable) return variables_[expr.id()];
    if (const auto found = values_.find(expr.hash()); found != values_.end()) return found->second;
    Step step{.expr = expr};
    size_t depth = 0;
    for (const Expr& arg : expr.args()) {
      const Value input = get_value(arg);
      step.inputs.push_back(input.register_index);
      depth = std::max(depth, input.depth);
    }
    const Value result{tape_.register_count++, depth};
    step.outputs = {result.register_index};
    blocks_[depth].push_back(std::move(step));
    return values_[expr.hash()] = result;
  }

  std::vector<Step> write(const Block& block) {
    blocks_.emplace_back();
    for (const Statement& statement : block) write(statement);
    std::vector<Step> steps = std::move(blocks_.back());
    blocks_.pop_back();
    return steps;
  }

  void write(const Statement& statement) {
    const StatementInfo info = get_statement_info(statement);
    Step step{.statement = &statement};
    for (const Expr* operand : info.operands) step.inputs.push_back(get_value(*operand).register_index);

    const auto* let = std::get_if<stmt::Let>(&statement.kind);
    if (let != nullptr && !get_value(let->value).is_mutable) {
      // An alias of the same register. The step remains to check the variable's declared range.
      variables_[let->variable.id()] = get_value(let->value);
      step.outputs = step.inputs;
    } else {
      const size_t depth = blocks_.size() - (info.body == nullptr ? 1 : 0);
      for (const Expr* variable : info.definitions) {
        step.outputs.push_back(tape_.register_count);
        variables_[variable->id()] = {tape_.register_count++, depth,
                                      std::holds_alternative<stmt::Declare>(statement.kind)};
      }
    }
    if (info.body != nullptr) step.body = write(*info.body);
    blocks_.back().push_back(std::move(step));
  }

  Tape tape_;
  std::vector<Value> variables_;
  ExprMap<Value> values_;
  /// The setup, then the blocks that enclose the current statement.
  std::vector<std::vector<Step>> blocks_;
};

}  // namespace

Tape make_tape(const Kernel& kernel) { return TapeWriter(kernel).take(); }

}  // namespace tflare::emulator

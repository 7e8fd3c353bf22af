#include "ir/legalize/legalize.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

/// A lane can compute another lane's offset, if that depends only on the thread's index and on subgroup-uniform values.
class MatrixLoadExpander {
 public:
  explicit MatrixLoadExpander(Kernel& kernel)
      : kernel_(kernel), definitions_(kernel.variables), divergences_(kernel.variables, Divergence::kUniform) {
    divergences_[kThreadVariable] = Divergence::kByThread;
    // A loop can carry a difference between lanes back to an earlier statement.
    while (propagate_divergence(kernel.body, Divergence::kUniform)) {
    }
  }

  void rewrite(Statement statement, Block& out) {
    const auto* let = std::get_if<stmt::Let>(&statement.kind);
    if (let != nullptr && let->variable.type() != DataType::kF32 &&
        divergences_[let->variable.id()] == Divergence::kByThread) {
      definitions_[let->variable.id()] = substitute(let->value, definitions_);
    }
    const auto* load = std::get_if<stmt::LoadMatrices>(&statement.kind);
    if (load == nullptr || load->transposed || get_divergence(load->offset) == Divergence::kUnknown) {
      return out.push_back(std::move(statement));
    }
    const Expr thread = Expr::index(kThreadVariable, {0, kernel_.threads - 1});
    const Expr offset = substitute(load->offset, definitions_);
    std::vector<Expr> source_lane(kFirstLocal);
    for (int i = 0; i < std::ssize(load->words); ++i) {
      source_lane[kThreadVariable] = thread / kWarpSize * kWarpSize + thread % kWarpSize / 4 + 8 * i;
      const Address from = {kShared, substitute(offset, source_lane) + thread % 4 * 4};
      out.push_back({stmt::Load{{load->words[i]}, from, 4, Expr::boolean(true)}});
    }
  }

 private:
  /// How a value differs among threads.
  enum class Divergence : uint8_t { kUniform, kByThread, kUnknown };

  Divergence get_divergence(const Expr& expr) const {
    Divergence max_divergence = Divergence::kUniform;
    walk(expr, [&](const Expr& subexpression) {
      if (subexpression.op() == Op::kVariable)
        max_divergence = std::max(max_divergence, divergences_[subexpression.id()]);
    });
    return max_divergence;
  }

  /// `control` is the divergence of the conditions around the block. Returns whether any variable's divergence
  /// increased.
  bool propagate_divergence(const Block& block, Divergence control) {
    bool grew = false;
    const auto raise = [&](const Expr& variable, Divergence divergence) {
      grew = grew || divergence > divergences_[variable.id()];
      divergences_[variable.id()] = std::max(divergences_[variable.id()], divergence);
    };
    // Only integers are followed, and only a value that never changes can be computed again.
    const auto record_definition = [&](const Expr& variable, const Expr& value, Divergence max_divergence) {
      const Divergence divergence = variable.type() == DataType::kF32 ? Divergence::kUnknown : get_divergence(value);
      raise(variable, divergence <= max_divergence ? divergence : Divergence::kUnknown);
    };
    for (const Statement& statement : block) {
      const StatementInfo info = get_statement_info(statement);
      if (const auto* let = std::get_if<stmt::Let>(&statement.kind)) {
        record_definition(let->variable, let->value, Divergence::kByThread);
      } else if (const auto* declare = std::get_if<stmt::Declare>(&statement.kind)) {
        record_definition(declare->variable, declare->value, Divergence::kUniform);
      } else if (const auto* assign = std::get_if<stmt::Assign>(&statement.kind)) {
        record_definition(assign->variable, assign->value, Divergence::kUniform);
        if (control != Divergence::kUniform) raise(assign->variable, Divergence::kUnknown);
      } else if (info.body != nullptr) {
        Divergence inner = control;
        for (const Expr* operand : info.operands) inner = std::max(inner, get_divergence(*operand));
        grew = propagate_divergence(*info.body, inner) || grew;
      } else {
        for (const Expr* variable : info.definitions) raise(*variable, Divergence::kUnknown);
      }
    }
    return grew;
  }

  Kernel& kernel_;
  /// Of the variables that are kByThread, in terms of the thread's index and uniform variables.
  std::vector<Expr> definitions_;
  std::vector<Divergence> divergences_;
};

}  // namespace

void expand_matrix_loads(Kernel& kernel) {
  MatrixLoadExpander expander(kernel);
  rewrite_statements(kernel.body,
                     [&](Statement statement, Block& out) { expander.rewrite(std::move(statement), out); });
}

}  // namespace tflare

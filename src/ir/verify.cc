#include "ir/verify.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "ir/dump.h"
#include "ir/scoped_map.h"
#include "ir/traverse.h"

namespace tflare {
namespace {

class Verifier {
 public:
  Verifier(const Kernel& kernel, const Target& target) : kernel_(kernel), target_(target) {}

  void run() {
    require(kernel_.groups >= 1 && kernel_.threads >= 1 && kernel_.resident_groups >= 1,
            "groups, threads and resident_groups must be at least 1");
    require(kernel_.variables >= kFirstLocal, "the variable count is less than kFirstLocal");
    require_within_limit("threads", kernel_.threads, target_.max_threads);
    require_within_limit("bytes of shared memory", kernel_.shared_bytes, target_.max_shared_bytes);
    require_within_limit("bindings", static_cast<int>(kernel_.bindings.size()), target_.max_bindings);
    require_within_limit("groups in a cluster", kernel_.cluster, target_.max_cluster);
    require(kernel_.cluster >= 1 && kernel_.groups % kernel_.cluster == 0,
            "the group count is not a multiple of the cluster size");
    variables_.resize(kernel_.variables);
    variables_[kGroupVariable] = variables_[kThreadVariable] = {State::kImmutable, DataType::kI32};
    check(kernel_.body);
    require(!target_.dependent_launch || awaits_, "it never awaits earlier launches");
  }

 private:
  enum class State : uint8_t { kUndefined, kImmutable, kMutable, kOutOfScope };
  struct Definition {
    State state = State::kUndefined;
    DataType type = DataType::kI32;
  };

  void require(bool condition, std::string_view message) const {
    if (condition) return;
    fail(ErrorKind::kInternal, "invalid kernel for {}: {}{}", target_.name, message,
         current_ == nullptr ? "" : format(", in `{}`", to_string(*current_)));
  }

  void require_within_limit(std::string_view quantity, int count, int limit) const {
    if (count < 0 || count > limit) require(false, format("it has {} {}, and the limit is {}", count, quantity, limit));
  }

  void expect_type(DataType type, std::span<const Expr> exprs) const {
    for (const Expr& expr : exprs) {
      if (expr.type() != type)
        require(false, format("an operand has type {}; expected {}", get_name(expr.type()), get_name(type)));
    }
  }
  void expect_type(DataType type, const Expr& expr) const { expect_type(type, {&expr, 1}); }

  void require_capability(bool capability) const { require(capability, "the target lacks this statement"); }
  void require_subgroups(bool capability) const {
    require_capability(capability);
    require(kernel_.threads % target_.subgroup_size == 0, "the thread count is not a multiple of the subgroup size");
  }

  bool is_variable(const Expr& expr) const {
    return expr.defined() && expr.op() == Op::kVariable && expr.id() >= 0 && expr.id() < kernel_.variables;
  }
  bool has_state(State state, const Expr& expr) const {
    return is_variable(expr) && variables_[expr.id()].state == state && variables_[expr.id()].type == expr.type();
  }

  void use(const Expr& expr) {
    if (checked_.find(expr.hash()) != nullptr) return;
    require(expr.op() != Op::kRead, "it reads a graph tensor");
    if (expr.op() == Op::kVariable && !has_state(State::kImmutable, expr)) {
      require(false, format("{} is out of scope, mutable or of another type", to_string(expr)));
    }
    for (const Expr& arg : expr.args()) use(arg);
    checked_.add(expr.hash(), true);
  }

  void define(const Expr& variable, State state) {
    require(is_variable(variable), "the defined expression is not a variable of the kernel");
    require(variables_[variable.id()].state == State::kUndefined, "a variable is defined twice");
    variables_[variable.id()] = {state, variable.type()};
    in_scope_.push_back(variable.id());
  }

  void check(const Block& block, const Expr* counter = nullptr) {
    const size_t outer = in_scope_.size();
    if (counter != nullptr) define(*counter, State::kImmutable);
    checked_.nested([&] {
      for (const Statement& statement : block) check(statement);
    });
    for (; in_scope_.size() > outer; in_scope_.pop_back()) variables_[in_scope_.back()].state = State::kOutOfScope;
  }

  void check(const Statement& statement) {
    current_ = &statement;
    const StatementInfo info = get_statement_info(statement);
    const bool may_name_mutable =
        std::holds_alternative<stmt::Let>(statement.kind) || std::holds_alternative<stmt::Assign>(statement.kind);
    for (const Expr* operand : info.operands) {
      require(operand->defined(), "an operand is missing");
      if (!(may_name_mutable && operand == info.operands.front() && has_state(State::kMutable, *operand)))
        use(*operand);
    }
    for (const MemoryUse& use : info.memory) check(use);
    if (info.body == nullptr) {
      const State state = std::holds_alternative<stmt::Declare>(statement.kind) ? State::kMutable : State::kImmutable;
      for (const Expr* variable : info.definitions) define(*variable, state);
    }
    std::visit([this](const auto& kind) { this->check_kind(kind); }, statement.kind);
    current_ = nullptr;
  }

  void check(const MemoryUse& use) const {
    require(use.bytes <= 16 && std::has_single_bit(static_cast<unsigned>(use.bytes)),
            "the access size is not 1, 2, 4, 8 or 16 bytes");
    if (use.memory == kRemoteShared)
      return require(kernel_.cluster > 1 && use.writes && use.bytes >= 8,
                     "remote shared memory allows only stores of 8 or 16 bytes, with a cluster size above 1");
    if (use.memory == kShared) return require(kernel_.shared_bytes > 0, "there is no shared memory");
    require(use.memory >= 0 && use.memory < kernel_.bindings.size(), "there is no such binding");
    require(!use.writes || kernel_.bindings[use.memory] == Access::kWrite, "the binding is read-only");
  }

  void check_access(const Address& at, int bytes, const std::vector<Expr>& words, const Expr& mask) const {
    require(words.size() == std::max(bytes / 4, 1), "the word count does not match the access size");
    expect_type(DataType::kU32, words);
    expect_type(DataType::kI32, at.offset);
    expect_type(DataType::kBool, mask);
  }

  void check_kind(const stmt::Let& s) const { expect_type(s.variable.type(), s.value); }
  void check_kind(const stmt::Declare& s) const { expect_type(s.variable.type(), s.value); }
  void check_kind(const stmt::Assign& s) const {
    require(has_state(State::kMutable, s.variable), "the variable is not mutable");
    expect_type(s.variable.type(), s.value);
  }
  void check_kind(const stmt::Load& s) const { check_access(s.from, s.bytes, s.words, s.mask); }
  void check_kind(const stmt::Store& s) const { check_access(s.to, s.bytes, s.words, s.mask); }
  void check_kind(const stmt::For& s) {
    require(s.variable.defined() && s.unroll >= 1, "the loop variable is undefined, or unroll is less than 1");
    expect_type(DataType::kI32, s.variable);
    expect_type(DataType::kI32, s.count);
    check(s.body, &s.variable);
  }
  void check_kind(const stmt::If& s) {
    expect_type(DataType::kBool, s.condition);
    check(s.body);
  }
  void check_kind(const stmt::Barrier&) const {}
  void check_kind(const stmt::ExpectRemoteStores& s) const {
    require_capability(kernel_.cluster > 1);
    expect_type(DataType::kI32, s.bytes);
  }
  void check_kind(const stmt::AwaitRemoteStores&) const { require_capability(kernel_.cluster > 1); }
  void check_kind(const stmt::ClusterBarrier&) const { require_capability(kernel_.cluster > 1); }
  void check_kind(const stmt::Shuffle& s) const {
    require_subgroups(target_.shuffle);
    require(s.lane_mask >= 0 && s.lane_mask < target_.subgroup_size, "lane_mask is outside [0, subgroup_size)");
    require(get_bit_width(s.value.type()) == 32, "the value is not of 32 bits");
    expect_type(s.variable.type(), s.value);
  }
  void check_kind(const stmt::LoadMatrices& s) const {
    require_subgroups(target_.ldmatrix && target_.subgroup_size == kWarpSize);
    require(s.words.size() <= 4 && std::has_single_bit(s.words.size()), "the matrix count is not 1, 2 or 4");
    expect_type(DataType::kU32, s.words);
    expect_type(DataType::kI32, s.offset);
  }
  void check_kind(const stmt::Mma& s) const {
    const MmaAtom& atom = *s.atom;
    require_subgroups(std::ranges::contains(target_.mma_atoms, &atom) && atom.subgroup_size == target_.subgroup_size);
    require(s.a.size() == atom.a.get_register_count() && s.b.size() == atom.b.get_register_count() &&
                s.c.size() == atom.c.get_register_count() && s.d.size() == s.c.size(),
            "a fragment's register count differs from the atom's");
    for (const auto* words : {&s.a, &s.b}) expect_type(DataType::kU32, *words);
    for (const auto* sums : {&s.c, &s.d}) expect_type(atom.get_accumulator_type(), *sums);
  }
  void check_kind(const stmt::Wgmma& s) const {
    require_capability(target_.wgmma);
    require(kernel_.threads % kWarpgroupSize == 0, "the thread count is not a multiple of the warpgroup size");
    require(s.d.size() == s.c.size() && s.c.size() % 4 == 0 && s.c.size() <= 128,
            "c and d must have the same register count, a multiple of 4 up to 128");
    for (const stmt::SharedMatrix& matrix : {s.a, s.b}) {
      expect_type(DataType::kI32, matrix.offset);
      require(matrix.vector_bytes >= 0 && matrix.block_bytes >= 0, "a stride is negative");
    }
    for (const auto* sums : {&s.c, &s.d}) expect_type(DataType::kF32, *sums);
  }
  void check_kind(const stmt::AwaitWgmma& s) const {
    require_capability(target_.wgmma);
    require(s.results.size() == s.sums.size(), "results and sums differ in size");
    for (const auto* sums : {&s.results, &s.sums}) expect_type(DataType::kF32, *sums);
  }
  void check_kind(const stmt::ReadClock& s) const {
    require_capability(target_.clock);
    expect_type(DataType::kU32, s.variable);
  }
  void check_kind(const stmt::CopyAsync& s) const {
    require_capability(target_.async_copy);
    require(s.from.memory != kShared, "it copies from shared memory");
    expect_type(DataType::kI32, s.to);
    expect_type(DataType::kI32, s.from.offset);
    expect_type(DataType::kBool, s.mask);
  }
  void check_kind(const stmt::CommitCopies&) const { require_capability(target_.async_copy); }
  void check_kind(const stmt::AwaitCopies& s) const { require_capability(target_.async_copy && s.pending >= 0); }
  void check_kind(const stmt::ReleaseNextLaunch&) const { require_capability(target_.dependent_launch); }
  void check_kind(const stmt::AwaitLaunches&) {
    require_capability(target_.dependent_launch);
    awaits_ = true;
  }

  const Kernel& kernel_;
  const Target& target_;
  const Statement* current_ = nullptr;
  std::vector<Definition> variables_;
  std::vector<int> in_scope_;
  ScopedMap<bool> checked_;
  bool awaits_ = false;
};

}  // namespace

void verify(const Kernel& kernel, const Target& target) { Verifier(kernel, target).run(); }

}  // namespace tflare

#include "ir/builder.h"

#include <utility>

#include "base/error.h"

namespace tflare {

KernelBuilder::KernelBuilder(const Target& target, int64_t groups, int threads) : target_(target) {
  TFLARE_CHECK(groups >= 1 && groups <= INT32_MAX && threads >= 1);
  kernel_.groups = static_cast<int>(groups);
  kernel_.threads = threads;
}

int KernelBuilder::bind(Access access) {
  kernel_.bindings.push_back(access);
  return static_cast<int>(kernel_.bindings.size()) - 1;
}

int64_t KernelBuilder::allocate_shared(int64_t bytes, int64_t alignment) {
  const int64_t offset = shared_allocator_.allocate(bytes, alignment);
  kernel_.shared_bytes = static_cast<int>(shared_allocator_.get_peak_bytes());
  return offset;
}

std::vector<Expr> KernelBuilder::make_variables(DataType type, size_t count) {
  std::vector<Expr> variables(count);
  for (Expr& variable : variables) variable = make_variable(type);
  return variables;
}

Expr KernelBuilder::let(const Expr& value) {
  if (value.args().empty()) return value;
  Expr variable = value.type() == DataType::kI32 ? Expr::index(kernel_.variables++, value.range(), value.alignment())
                                                 : make_variable(value.type());
  add(stmt::Let{variable, value});
  return variable;
}

Variable KernelBuilder::declare(const Expr& value) {
  const Expr name = make_variable(value.type());
  add(stmt::Declare{name, value});
  return Variable(name);
}

Expr KernelBuilder::get(const Variable& variable) {
  Expr current_value = make_variable(variable.name_.type());
  add(stmt::Let{current_value, variable.name_});
  return current_value;
}

void KernelBuilder::set(const Variable& variable, const Expr& value) { add(stmt::Assign{variable.name_, value}); }

KernelBuilder::Words KernelBuilder::load(const Address& from, int bytes, const Expr& mask) {
  const size_t count = ceil_div(bytes, 4);
  if (mask.is(0)) return Words(count, word(0));
  Words words = make_variables(DataType::kU32, count);
  add(stmt::Load{words, from, bytes, mask});
  return words;
}

void KernelBuilder::store(const Address& to, int bytes, Words words, const Expr& mask) {
  if (!mask.is(0)) add(stmt::Store{to, bytes, std::move(words), mask});
}

void KernelBuilder::copy(const Expr& to, const Address& from, const Expr& mask) {
  if (target_.async_copy) {
    add(stmt::CopyAsync{to, from, mask});
  } else {
    store({kShared, to}, 16, load(from, 16, mask));
  }
}

void KernelBuilder::commit_copies() {
  if (target_.async_copy) add(stmt::CommitCopies{});
}

void KernelBuilder::await_copies(int pending) {
  if (target_.async_copy) add(stmt::AwaitCopies{pending});
}

Block KernelBuilder::build_block(const Body& body) {
  Block outer = std::exchange(kernel_.body, {});
  body();
  return std::exchange(kernel_.body, std::move(outer));
}

void KernelBuilder::loop(const Expr& count, const IndexedBody& body, int unroll) {
  if (count.range().high <= 1) return when(count > 0, [&] { body(0); });
  const Expr variable = Expr::index(kernel_.variables++, {0, count.range().high - 1});
  Block statements = build_block([&] { body(variable); });
  add(stmt::For{variable, count, std::move(statements),
                target_.compact_code ? 1 : static_cast<int>(std::min<int64_t>(unroll, count.range().high))});
}

void KernelBuilder::fold(int64_t count, std::vector<Expr>& values, const IndexedBody& body) {
  if (count <= 1) return loop(count, body);
  std::vector<Variable> variables;
  variables.reserve(values.size());
  for (const Expr& value : values) variables.push_back(declare(value));
  const auto read_variables = [&] {
    for (size_t i = 0; i < variables.size(); ++i) values[i] = get(variables[i]);
  };
  loop(count, [&](const Expr& index) {
    read_variables();
    body(index);
    for (size_t i = 0; i < variables.size(); ++i) set(variables[i], values[i]);
  });
  read_variables();
}

void KernelBuilder::when(const Expr& condition, const Body& body) {
  if (condition.is(0)) return;
  if (condition.is(1)) return body();
  Block statements = build_block(body);
  add(stmt::If{condition, std::move(statements)});
}

void KernelBuilder::when_within(const Expr& index, int64_t limit, const IndexedBody& body) {
  const Expr in_bounds = within(index, limit);
  if (in_bounds.is(1)) return body(index);
  when(in_bounds, [&] {
    const Range range{std::max<int64_t>(index.range().low, 0), std::min(index.range().high, limit - 1)};
    const Expr bounded = Expr::index(kernel_.variables++, range, index.alignment());
    if (!bounded.is_constant()) add(stmt::Let{bounded, index});
    body(bounded);
  });
}

void KernelBuilder::distribute(int64_t count, const Expr& worker, int64_t workers, const IndexedBody& body,
                               int unroll) {
  loop(
      ceil_div(count, workers), [&](const Expr& iteration) { when_within(iteration * workers + worker, count, body); },
      unroll);
}

void KernelBuilder::barrier() { add(stmt::Barrier{}); }

Expr KernelBuilder::shuffle(const Expr& value, int lane_mask) {
  Expr result = make_variable(value.type());
  add(stmt::Shuffle{result, value, lane_mask});
  return result;
}

KernelBuilder::Words KernelBuilder::load_matrices(const Expr& offset, int count, bool transposed) {
  Words words = make_variables(DataType::kU32, count);
  add(stmt::LoadMatrices{words, offset, transposed});
  return words;
}

std::vector<Expr> KernelBuilder::mma(const MmaAtom& atom, Words a, Words b, std::vector<Expr> c) {
  std::vector<Expr> d = make_variables(c.at(0).type(), c.size());
  add(stmt::Mma{&atom, d, std::move(a), std::move(b), std::move(c)});
  return d;
}

std::vector<Expr> KernelBuilder::wgmma(stmt::SharedMatrix a, stmt::SharedMatrix b, std::vector<Expr> c) {
  std::vector<Expr> d = make_variables(DataType::kF32, c.size());
  add(stmt::Wgmma{d, std::move(a), std::move(b), std::move(c)});
  return d;
}

std::vector<Expr> KernelBuilder::await_wgmma(int pending, std::vector<Expr> sums) {
  std::vector<Expr> results = make_variables(DataType::kF32, sums.size());
  add(stmt::AwaitWgmma{pending, results, std::move(sums)});
  return results;
}

void KernelBuilder::set_cluster(int groups) {
  kernel_.cluster = groups;
  shared_allocator_ = SharedAllocator(groups);
}

void KernelBuilder::start_remote_stores(const Expr& bytes) {
  add(stmt::ClusterBarrier{});
  when(equal(thread(), 0), [&] { add(stmt::ExpectRemoteStores{bytes}); });
}

void KernelBuilder::await_launches() {
  if (!target_.dependent_launch) return;
  add(stmt::AwaitLaunches{});
  // An earlier release lets later launches occupy the device while they load weights: 5 to 10% slower on an H100.
  add(stmt::ReleaseNextLaunch{});
}

Kernel KernelBuilder::finish() && { return std::move(kernel_); }

}  // namespace tflare

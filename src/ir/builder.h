// Writes a Kernel's statements in order. Expressions are pure, so only these calls have effects, and a kernel's text
// does not depend on the order in which the host compiler evaluates arguments, so long as no call takes two of them.
#pragma once

#include <functional>
#include <vector>

#include "ir/kernel.h"
#include "ir/shared_allocator.h"
#include "target/target.h"

namespace tflare {

class KernelBuilder;

/// A mutable variable of the kernel.
class Variable {
 public:
  Variable(Variable&&) = default;
  Variable& operator=(Variable&&) = default;

 private:
  friend class KernelBuilder;
  explicit Variable(Expr name) : name_(std::move(name)) {}
  Expr name_;
};

class KernelBuilder {
 public:
  using Body = std::function<void()>;
  using IndexedBody = std::function<void(const Expr&)>;
  using Words = std::vector<Expr>;

  KernelBuilder(const Target& target, int64_t groups, int threads);

  const Target& get_target() const { return target_; }
  int threads() const { return kernel_.threads; }
  Expr group() const { return Expr::index(kGroupVariable, {0, kernel_.groups - 1}); }
  Expr thread() const { return Expr::index(kThreadVariable, {0, kernel_.threads - 1}); }

  /// Adds a binding, and returns it as an Address's `memory`.
  int bind(Access access);
  /// Allocates `bytes` of shared memory and returns their offset.
  int64_t allocate_shared(int64_t bytes, int64_t alignment = kVectorBytes);
  /// Later allocations overlay the earlier ones, for code that other work groups run.
  void reuse_shared() { shared_allocator_.reset(); }

  /// Computes `value` here, and hides its structure from the simplifier.
  Expr let(const Expr& value);
  Variable declare(const Expr& value);
  Expr get(const Variable& variable);
  void set(const Variable& variable, const Expr& value);

  Words load(const Address& from, int bytes, const Expr& mask = Expr::boolean(true));
  void store(const Address& to, int bytes, Words words, const Expr& mask = Expr::boolean(true));
  /// Copies 16 bytes to shared memory, or zeros where `mask` is false. The copy is complete after `await_copies`.
  void copy(const Expr& to, const Address& from, const Expr& mask = Expr::boolean(true));
  void commit_copies();
  void await_copies(int pending = 0);

  void loop(const Expr& count, const IndexedBody& body, int unroll = 1);
  /// A loop that carries `values` across iterations: `body` reads them from the vector, and writes the next ones there.
  void fold(int64_t count, std::vector<Expr>& values, const IndexedBody& body);
  void when(const Expr& condition, const Body& body);
  /// Runs `body` if 0 <= `index` < `limit`, passing an index that is known to be so.
  void when_within(const Expr& index, int64_t limit, const IndexedBody& body);
  /// A strided loop over the items [0, count), for `workers` threads of which this one is `worker`.
  void distribute(int64_t count, const Expr& worker, int64_t workers, const IndexedBody& body, int unroll = 1);
  void barrier();

  /// Must precede `allocate_shared`.
  void set_cluster(int groups);
  /// Every thread calls these once, before and after its stores to kRemoteShared. The group is to receive `bytes`.
  void start_remote_stores(const Expr& bytes);
  void await_remote_stores() { add(stmt::AwaitRemoteStores{}); }

  Expr shuffle(const Expr& value, int lane_mask);
  Words load_matrices(const Expr& offset, int count, bool transposed = false);
  std::vector<Expr> mma(const MmaAtom& atom, Words a, Words b, std::vector<Expr> c);
  std::vector<Expr> wgmma(stmt::SharedMatrix a, stmt::SharedMatrix b, std::vector<Expr> c);
  std::vector<Expr> await_wgmma(int pending, std::vector<Expr> sums = {});

  /// Every thread calls this once, and before it touches only constants and shared memory.
  void await_launches();

  Kernel finish() &&;

 private:
  Expr make_variable(DataType type) { return Expr::variable(kernel_.variables++, type); }
  std::vector<Expr> make_variables(DataType type, size_t count);
  Block build_block(const Body& body);
  template <typename Kind>
  void add(Kind kind) {
    kernel_.body.push_back({std::move(kind)});
  }

  const Target& target_;
  Kernel kernel_;
  SharedAllocator shared_allocator_;
};

}  // namespace tflare

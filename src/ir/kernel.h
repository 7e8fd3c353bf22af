// A GPU program as structured statements over pure expressions. Printable and interpretable.
//
// Memory is untyped: statements move 32-bit words (kU32) at byte offsets, and expressions pack and unpack them. Every
// variable is defined by one statement and is in scope to the end of its block. Launches are one-dimensional.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "expr/expr.h"
#include "target/target.h"

namespace tflare {

/// Variables that every kernel starts with; statements define ids from kFirstLocal on.
constexpr int kGroupVariable = 0;
constexpr int kThreadVariable = 1;
constexpr int kFirstLocal = 2;

/// A warpgroup is this many consecutive warps, starting at a multiple of that.
constexpr int kWarpgroupSubgroups = 4;
constexpr int kWarpgroupSize = kWarpgroupSubgroups * kWarpSize;

/// As an Address's `memory`: the work group's shared memory.
constexpr int kShared = -1;
/// The same, in a Store: the shared memories of the cluster's groups, each kRemoteSharedStride after the one before.
/// The first 16 bytes of each hold an mbarrier, which counts the bytes that arrive.
constexpr int kRemoteShared = -2;
constexpr int64_t kRemoteSharedStride = 1 << 20;

struct Address {
  /// An index into Kernel::bindings, kShared or kRemoteShared.
  int memory = kShared;
  /// In bytes; kI32, and a multiple of the access's size.
  Expr offset;
};

struct Statement;
using Block = std::vector<Statement>;

namespace stmt {

/// Defines an immutable variable. Its range may be narrower than `value`'s, where an enclosing If makes that true.
struct Let {
  Expr variable;
  Expr value;
};

/// Defines a mutable variable. It is read only as the whole `value` of a Let, so that every other expression stays
/// pure and can be reused anywhere in its variables' scope.
struct Declare {
  Expr variable;
  Expr value;
};

struct Assign {
  Expr variable;
  Expr value;
};

/// Reads 1, 2, 4, 8 or 16 bytes into words; fewer than 4 are extended with zeros. Where `mask` is false the words are
/// zero and the address is not touched.
struct Load {
  std::vector<Expr> words;
  Address from;
  int bytes = 4;
  Expr mask;
};

/// Writes 1, 2, 4, 8 or 16 bytes where `mask` holds; fewer than 4 come from a word's low bits.
struct Store {
  Address to;
  int bytes = 4;
  std::vector<Expr> words;
  Expr mask;
};

/// Runs `body` with `variable` from 0 to `count` - 1. `unroll` asks the compiler for that many copies of the body.
struct For {
  Expr variable;
  Expr count;
  Block body;
  int unroll = 1;
};

struct If {
  Expr condition;
  Block body;
};

/// Orders shared and global memory within the work group. All its threads must arrive.
struct Barrier {};

/// In one thread of each group, after the ClusterBarrier: how many bytes the cluster will store to this group.
struct ExpectRemoteStores {
  Expr bytes;
};

/// Initializes this group's mbarrier, waits for all threads of the cluster, and orders no memory. Stores to
/// kRemoteShared come after.
struct ClusterBarrier {};

/// Waits until the expected bytes have arrived.
struct AwaitRemoteStores {};

/// A butterfly shuffle: `variable` is the `value` (32 bits) of the lane whose index is this one's XOR `lane_mask`. The
/// whole subgroup takes part, as in the next two statements.
struct Shuffle {
  Expr variable;
  Expr value;
  int lane_mask = 0;
};

/// `ldmatrix`: reads 1, 2 or 4 matrices of eight 16-byte rows from shared memory. Lane 8 i + r gives the offset of row
/// r of matrix i. Lane l receives in `words[i]` word l % 4 of row l / 4; if `transposed`, of the transposed matrix of
/// 16-bit elements.
struct LoadMatrices {
  std::vector<Expr> words;
  Expr offset;
  bool transposed = false;
};

/// d = a bᵀ + c, with each fragment in the atom's layout. The registers of a and b are words.
struct Mma {
  const MmaAtom* atom = nullptr;
  std::vector<Expr> d;
  std::vector<Expr> a;
  std::vector<Expr> b;
  std::vector<Expr> c;
};

/// Rows of two vectors in shared memory: vector v of row 8 j + r is at `offset` + j `block_bytes` + 16 r + v
/// `vector_bytes`.
struct SharedMatrix {
  Expr offset;
  int vector_bytes = 0;
  int block_bytes = 0;
};

/// Starts d = a bᵀ + c in fp16, for a of 64 rows. A whole warpgroup takes part, with the same offsets. Its i-th warp
/// has the i-th 16 rows, and holds the accumulators of each eight rows of b in the quad layout. Until it is awaited, d
/// may only be the c of another Wgmma, and a and b must not change. d reuses the registers of c, which nothing may read
/// again.
struct Wgmma {
  std::vector<Expr> d;
  SharedMatrix a;
  SharedMatrix b;
  std::vector<Expr> c;
};

/// Waits until at most `pending` of this warpgroup's Wgmma are unfinished, and then defines each of `results` as
/// its `sums`.
struct AwaitWgmma {
  int pending = 0;
  std::vector<Expr> results;
  std::vector<Expr> sums;
};

/// `cp.async`: starts a copy of 16 bytes to shared memory; of zeros where `mask` is false, and then `from` is not
/// touched.
struct CopyAsync {
  Expr to;
  Address from;
  Expr mask;
};

/// Closes this thread's current commit group of copies.
struct CommitCopies {};

/// Waits until at most `pending` of this thread's commit groups are unfinished.
struct AwaitCopies {
  int pending = 0;
};

/// Lets the next launch start, up to its own AwaitLaunches.
struct ReleaseNextLaunch {};

/// Waits until all earlier launches have finished. With Target::dependent_launch every thread runs one, and before it
/// touches no binding but constant ones.
struct AwaitLaunches {};

/// Defines a kU32 of nanoseconds, from a clock that the whole device shares.
struct ReadClock {
  Expr variable;
};

}  // namespace stmt

struct Statement {
  std::variant<stmt::Let, stmt::Declare, stmt::Assign, stmt::Load, stmt::Store, stmt::For, stmt::If, stmt::Barrier,
               stmt::ExpectRemoteStores, stmt::ClusterBarrier, stmt::AwaitRemoteStores, stmt::Shuffle,
               stmt::LoadMatrices, stmt::Mma, stmt::Wgmma, stmt::AwaitWgmma, stmt::CopyAsync, stmt::CommitCopies,
               stmt::AwaitCopies, stmt::ReleaseNextLaunch, stmt::AwaitLaunches, stmt::ReadClock>
      kind;
};

enum class Access : uint8_t {
  kConstant,  ///< Read, and written by no launch.
  kRead,
  kWrite,  ///< Written, and perhaps read.
};

struct Kernel {
  std::vector<Access> bindings;
  int groups = 1;
  /// In each group.
  int threads = 1;
  int shared_bytes = 0;
  /// How many groups should be resident on one compute unit, which limits the registers per thread.
  int resident_groups = 1;
  /// One more than the largest variable id.
  int variables = kFirstLocal;
  Block body;
  /// Empty if all bindings are buffers, or else one for each. An image is only loaded from, or only stored to in whole
  /// texels.
  std::vector<Image> images = {};
  /// This many consecutive groups run at the same time, and can write to each other's shared memory.
  int cluster = 1;
  /// The binding of the status buffer, or -1. Any threads may store to the same word of it without ordering.
  int status_binding = -1;
};

}  // namespace tflare

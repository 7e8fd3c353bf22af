// The serialized form of a Plan, with machine code instead of its kernels:
//
//     constant chunks | index: interface, launches, code, each chunk's hash | index size | checksum
//
// The checksum is a hash of the index and the key. Constants are verified chunk by chunk during upload, so that they
// are read once and are never all in memory.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "plan/interface.h"
#include "plan/plan.h"

namespace tflare {

Hash hash_interface(const Interface& interface);

/// Random-access input and output. `Source::read` and a Sink may be called from several threads at once.
struct Source {
  int64_t size = 0;
  std::function<bool(int64_t offset, std::span<std::byte> destination)> read;
};
using Sink = std::function<void(int64_t offset, std::span<const std::byte> bytes)>;

Source make_source(const Bytes& bytes);

struct SavedPlan {
  Interface interface = {};
  Plan plan = {};
  /// For a tuned plan, the argument with which `replay_tuning` regenerates its kernels.
  std::vector<Hash> choices = {};
};

/// Throws kInvalidModel if the data is damaged or was saved under another `key`. So may each chunk's `fill`.
SavedPlan read_plan(const Source& source, const Hash& key);

/// Returns the total size of the plan's constants and constant textures.
int64_t count_constant_bytes(const Plan& plan);

/// Serializes a Plan while it is being uploaded.
class PlanWriter {
 public:
  /// Wraps the `fill` of each chunk of `plan`, so that it also writes the chunk to `sink`.
  PlanWriter(Plan& plan, Sink sink);
  /// Writes the index. Must be called after all chunks have been filled.
  void finish(const Hash& key, const Interface& interface, const Plan& plan, const Bytes& code,
              const std::vector<Hash>& choices = {}) const;

 private:
  Sink sink_;
  std::shared_ptr<std::vector<Hash>> hashes_;
};

}  // namespace tflare

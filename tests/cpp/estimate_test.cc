// Compares what each kernel family's estimator counts with the kernel that its emitter writes.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/error.h"
#include "compile/compilation.h"
#include "ir/traverse.h"
#include "random_network.h"
#include "target/presets.h"

namespace tflare {
namespace {

struct ExecutionCounts {
  double barriers = 0;
  double mma_blocks = 0;
  double wgmma_blocks = 0;
};

/// Follows the control flow of one thread in the first work group, and counts what it executes.
class ThreadTracer {
 public:
  ThreadTracer(const Kernel& kernel, int thread) : definitions_(kernel.variables) {
    definitions_[kGroupVariable] = 0;
    definitions_[kThreadVariable] = thread;
    trace(kernel.body);
  }

  const ExecutionCounts& get_counts() const { return counts_; }

 private:
  static bool has_counted_statement(const Block& block) {
    bool found = false;
    for_each_statement(block,
                       [&](const StatementInfo& info) { found |= info.is<stmt::Barrier, stmt::Mma, stmt::Wgmma>(); });
    return found;
  }

  Expr evaluate(const Expr& expr) const {
    std::vector<Expr> values(definitions_.size());
    walk(expr, [&](const Expr& part) {
      if (part.op() == Op::kVariable) values[part.id()] = evaluate(definitions_[part.id()]);
    });
    return substitute(expr, values);
  }

  void trace(const Block& block) {
    for (const Statement& statement : block)
      std::visit([this](const auto& kind) { this->execute(kind); }, statement.kind);
  }

  void execute(const auto& /*other*/) {}
  void execute(const stmt::Let& s) { definitions_[s.variable.id()] = s.value; }
  void execute(const stmt::If& s) {
    if (has_counted_statement(s.body) && evaluate(s.condition).is(1)) trace(s.body);
  }
  void execute(const stmt::For& s) {
    const int64_t trip_count = has_counted_statement(s.body) ? evaluate(s.count).value() : 0;
    for (int64_t i = 0; i < trip_count; ++i) {
      definitions_[s.variable.id()] = i;
      trace(s.body);
    }
  }
  void execute(const stmt::Barrier& /*barrier*/) { counts_.barriers += 1; }
  /// The cost model counts it as a barrier.
  void execute(const stmt::AwaitRemoteStores& /*await*/) { counts_.barriers += 1; }
  void execute(const stmt::Mma& s) {
    counts_.mma_blocks += static_cast<double>(s.atom->m * s.atom->n * s.atom->k_bytes) /
                          (kBlockRows * kBlockColumns * kStepVectors * kVectorBytes);
  }
  void execute(const stmt::Wgmma& s) {
    counts_.wgmma_blocks += static_cast<double>(s.d.size()) * kWarpSize / (kBlockRows * kBlockColumns);
  }

  std::vector<Expr> definitions_;
  ExecutionCounts counts_;
};

void check_candidate(const ScheduleContext& context, const Candidate& candidate) {
  SCOPED_TRACE(format("node {}: {}", candidate.schedule.first_node, to_string(candidate.schedule)));
  const Kernel kernel = emit(context, HorizontalFusion{candidate}).kernel;
  EXPECT_EQ(kernel.shared_bytes, candidate.footprint.shared_bytes);

  ExecutionCounts total;
  for (int thread = 0; thread < kernel.threads; thread += context.target.subgroup_size) {
    const ExecutionCounts counts = ThreadTracer(kernel, thread).get_counts();
    EXPECT_EQ(counts.barriers, candidate.features.barriers) << "thread " << thread;
    total.mma_blocks += counts.mma_blocks;
    total.wgmma_blocks += counts.wgmma_blocks;
  }
  EXPECT_EQ(total.mma_blocks, candidate.features.mma_blocks);
  EXPECT_EQ(total.wgmma_blocks, candidate.features.wgmma_blocks);
}

/// Candidates of one kind take the same paths through their estimator.
std::string get_kind(const Candidate& candidate) {
  constexpr std::array kFamilies = {"chain", "gemm", "attention"};
  const auto* chain = std::get_if<ChainTiling>(&candidate.schedule.tiles);
  return format("{}{}{}{}", kFamilies[candidate.schedule.tiles.index()],
                candidate.features.wgmma_blocks > 0 ? " wgmma" : "",
                chain != nullptr && chain->is_pipelined ? " pipelined" : "",
                chain != nullptr && chain->cluster > 1 ? " cluster" : "");
}

class EstimateTest : public testing::TestWithParam<std::tuple<std::string_view, Precision>> {};

TEST_P(EstimateTest, MatchesTheEmittedKernel) {
  constexpr size_t kCandidatesPerRun = 500;
  constexpr size_t kSamplesPerKind = 6;
  const auto [target_name, precision] = GetParam();
  const Target target = get_named_target(target_name);
  std::map<std::string, int> checked;
  for (int architecture = 0; architecture < kArchitectures; ++architecture) {
    SCOPED_TRACE(format("architecture {}", architecture));
    const Compilation compilation(make_random_network(static_cast<Architecture>(architecture), 1).graph, target,
                                  {.precision = precision});
    std::map<std::string, std::vector<Candidate>> by_kind;
    for (const std::vector<Candidate>& candidates : compilation.build_candidate_table(kCandidatesPerRun)) {
      for (const Candidate& candidate : candidates) by_kind[get_kind(candidate)].push_back(candidate);
    }
    for (const auto& [kind, candidates] : by_kind) {
      for (size_t i = 0; i < candidates.size(); i += candidates.size() / kSamplesPerKind + 1, ++checked[kind])
        check_candidate(compilation.context(), candidates[i]);
    }
  }
  std::vector<std::string> expected_kinds = {"chain", "gemm"};
  if (target.ldmatrix && target.find_mma_atom(DataType::kF16) != nullptr && precision == Precision::kFp16)
    expected_kinds.emplace_back("attention");
  if (target.wgmma && precision == Precision::kFp16)
    expected_kinds.insert(expected_kinds.end(), {"chain wgmma", "chain pipelined", "chain cluster", "gemm wgmma"});
  for (const std::string& kind : expected_kinds) EXPECT_GT(checked[kind], 0) << kind;
}

INSTANTIATE_TEST_SUITE_P(All, EstimateTest,
                         testing::Combine(testing::Values("sm_90", "sm_75", "gles31"),
                                          testing::Values(Precision::kFp32, Precision::kFp16)));

std::vector<EstimateTest::ParamType> list_atom_parameters() {
  std::vector<EstimateTest::ParamType> parameters;
  for (const MmaAtom& atom : get_mma_atoms())
    parameters.emplace_back(atom.name, atom.operand == DataType::kF16 ? Precision::kFp16 : Precision::kFp32);
  return parameters;
}

INSTANTIATE_TEST_SUITE_P(Atoms, EstimateTest, testing::ValuesIn(list_atom_parameters()));

}  // namespace
}  // namespace tflare

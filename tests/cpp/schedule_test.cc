// Runs schedules on the emulator against the host's evaluation of the graph as it was built, before any rewrite. Cuts
// and tiles are drawn at random from all that the families offer, so that the test does not depend on the cost model.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <random>
#include <regex>

#include "backends/emulator/emulator.h"
#include "backends/registry.h"
#include "base/error.h"
#include "compile/assemble.h"
#include "compile/compilation.h"
#include "graph/interpret.h"
#include "ir/traverse.h"
#include "random_network.h"
#include "runtime/executable.h"
#include "target/presets.h"

namespace tflare {
namespace {

/// TFLARE_TEST_SEEDS asks for a longer sweep.
unsigned get_round_count() {
  const char* text = std::getenv("TFLARE_TEST_SEEDS");
  return text != nullptr ? std::stoul(text) : 4;
}

/// Even rounds fuse all that they can; in odd ones a long run costs what its parts do. Each of four rounds favours
/// other features that few candidates have.
Plan make_random_plan(const Graph& graph, Target target, Precision precision, unsigned round, unsigned seed) {
  // With few compute units, these small networks get the large tiles of real ones.
  if (round % 4 == 2) target.cost.compute_units = 4;
  const Compilation compilation(graph, target, {.precision = precision});
  std::mt19937 random(seed);
  const auto draw_cost = [&](const Candidate& candidate) {
    const auto* chain = std::get_if<ChainTiling>(&candidate.schedule.tiles);
    const bool is_rare = (round % 4 != 0 && std::holds_alternative<AttentionTiling>(candidate.schedule.tiles)) ||
                         (round % 4 == 2 ? candidate.features.wgmma_blocks > 0
                                         : chain != nullptr && (chain->is_pipelined || chain->cluster > 1));
    return (is_rare ? 0.3 : 1) * (1 + static_cast<double>(random() % 1000) / 1000) *
           (round % 2 == 0 ? 1 : std::pow(candidate.schedule.node_count, 1.2));
  };
  const CandidateTable candidates = compilation.build_candidate_table(round % 4 >= 2 ? 2000 : 40);
  return assemble(compilation.context(),
                  compilation.group_into_launches(choose_fusion_boundaries(candidates, draw_cost)));
}

/// Returns the plan that it ran.
Plan check_random_plan(const std::shared_ptr<Device>& device, int architecture, Precision precision, unsigned round,
                       unsigned seed) {
  const Network network = make_random_network(static_cast<Architecture>(architecture), seed);
  const std::vector<Bytes> expected = interpret(network.graph, network.inputs);
  Plan plan = make_random_plan(network.graph, device->get_target(), precision, round, seed);
  std::string trace = format("architecture {}, seed {}", architecture, seed);
  for (const Launch& launch : plan.launches) trace += "\n" + launch.schedule;
  SCOPED_TRACE(trace);

  Executable executable(device, plan);
  const std::vector<Bytes> actual = executable.run(network.inputs);
  EXPECT_FALSE(executable.has_failed()) << "a padding lane was reported as an fp16 overflow";
  for (size_t i = 0; i < expected.size(); ++i) {
    const TensorInfo& info = network.graph[network.graph.outputs[i]];
    const double tolerance = !is_float(info.element) ? 0 : precision == Precision::kFp32 ? 1e-5 : 5e-3;
    EXPECT_LE(compute_relative_error(info, actual[i], expected[i]), tolerance) << "output " << i;
  }
  return plan;
}

class ScheduleTest : public testing::TestWithParam<std::tuple<int, const char*, Precision>> {};

TEST_P(ScheduleTest, MatchesTheUnfusedGraph) {
  const auto [architecture, target, precision] = GetParam();
  const char* backend = std::getenv("TFLARE_TEST_BACKEND");
  const auto device = open_device(backend != nullptr ? backend : "emulator", 0, target).device;
  for (unsigned round = 0; round < get_round_count(); ++round) {
    const unsigned seed =
        round * 1000 + static_cast<unsigned>(hash_text(target).low % 500) + static_cast<unsigned>(precision);
    check_random_plan(device, architecture, precision, round, seed);
  }
}

INSTANTIATE_TEST_SUITE_P(All, ScheduleTest,
                         testing::Combine(testing::Range(0, kArchitectures),
                                          testing::Values("sm_90", "sm_75", "gles31"),
                                          testing::Values(Precision::kFp32, Precision::kFp16)));

/// Shapes, subgroup sizes and layouts that no row of the atom table has.
constexpr FragmentLayout kWideOperand = make_layout({{1, 0}, {2, 0}, {4, 0}, {8, 0}, {0, 2}, {0, 4}}, {{0, 1}});
constexpr FragmentLayout kLanePerColumn = make_layout({{0, 1}, {0, 2}, {0, 4}}, {{1, 0}, {2, 0}, {4, 0}});
constexpr auto kTestAtoms = std::to_array<MmaAtom>({
    {.name = "m16n16k16.f16.lanes64",
     .n = 16,
     .subgroup_size = 64,
     .a = kWideOperand,
     .b = kWideOperand,
     .c = make_layout({{0, 1}, {0, 2}, {0, 4}, {0, 8}, {4, 0}, {8, 0}}, {{1, 0}, {2, 0}})},
    {.name = "m8n8k32.s8.lanes8",
     .operand = DataType::kI8,
     .m = 8,
     .subgroup_size = 8,
     .a = kLanePerColumn,
     .b = make_layout({{1, 0}, {2, 0}, {4, 0}}, {{0, 1}, {0, 2}, {0, 4}}),
     .c = kLanePerColumn},
});

std::vector<const MmaAtom*> list_atoms() {
  std::vector<const MmaAtom*> atoms;
  for (const MmaAtom& atom : get_mma_atoms()) atoms.push_back(&atom);
  for (const MmaAtom& atom : kTestAtoms) atoms.push_back(&atom);
  return atoms;
}

TEST(MmaAtomValidationTest, NamesTheInvalidField) {
  const auto expect_error = [](auto MmaAtom::* field, auto value, const char* message) {
    MmaAtom atom = kTestAtoms[1];
    atom.*field = value;
    EXPECT_THAT([&] { make_atom_target(atom); }, testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
  };
  expect_error(&MmaAtom::k_bytes, 4, "k_bytes is 4");
  expect_error(&MmaAtom::operand, DataType::kU8, "operand is uint8");
  expect_error(&MmaAtom::subgroup_size, 16, "lane_bits[3] is {0, 0}");
  expect_error(&MmaAtom::b, make_layout({{1, 0}, {2, 0}, {2, 0}}, {}), "lane_bits[2] is {2, 0}");
  expect_error(&MmaAtom::m, 16, "no entry is {8, 0}");
}

class MmaAtomTest : public testing::TestWithParam<const MmaAtom*> {};

TEST_P(MmaAtomTest, ComputesNetworks) {
  const MmaAtom& atom = *GetParam();
  const std::shared_ptr<Device> device = make_emulator(make_atom_target(atom));
  const Precision precision = atom.operand == DataType::kF16 ? Precision::kFp16 : Precision::kFp32;
  int mma_count = 0;
  for (int architecture = 0; architecture < kArchitectures; ++architecture) {
    // An int8 atom serves one architecture, which then gets all the rounds.
    const int used = atom.operand == DataType::kI8 ? static_cast<int>(Architecture::kQuantized) : architecture;
    for (unsigned round = 0; round < get_round_count(); round += 4) {
      const Plan plan =
          check_random_plan(device, used, precision, round + architecture % 4, round * 1000 + architecture);
      for (const Kernel& kernel : plan.kernels)
        for_each_statement(kernel.body, [&](const StatementInfo& info) { mma_count += info.is<stmt::Mma>() ? 1 : 0; });
    }
  }
  EXPECT_GT(mma_count, 0);
}

INSTANTIATE_TEST_SUITE_P(All, MmaAtomTest, testing::ValuesIn(list_atoms()), [](const auto& test) {
  return std::regex_replace(std::string(test.param->name), std::regex("\\W"), "_");
});

}  // namespace
}  // namespace tflare

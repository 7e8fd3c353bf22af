// Random networks on each driver and each kind of storage, on each named Target, and through each compiler.
#include <gmock/gmock.h>

#include <cstdlib>
#include <numeric>

#include "backends/matrix_probe.h"
#include "backends/registry.h"
#include "backends/vulkan/spirv.h"
#include "base/error.h"
#include "codegen/codegen.h"
#include "compile/compile.h"
#include "graph/interpret.h"
#include "ir/builder.h"
#include "ir/legalize/legalize.h"
#include "ir/traverse.h"
#include "random_network.h"
#include "runtime/executable.h"
#include "target/presets.h"

namespace tflare {
namespace {

using enum Architecture;
using enum Precision;

void expect_matches_interpreter(const std::shared_ptr<Device>& device, const Plan& plan, const Network& network,
                                Precision precision) {
  const std::vector<Bytes> expected = interpret(network.graph, network.inputs);
  const std::vector<Bytes> actual = Executable(device, plan).run(network.inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    const TensorInfo& info = network.graph[network.graph.outputs[i]];
    EXPECT_LE(compute_relative_error(info, actual[i], expected[i]),
              is_float(info.element) ? (precision == kFp32 ? 1e-5 : 5e-3) : 0)
        << "output " << i;
  }
}

/// Whether some kernel has such a binding.
bool has_image_binding(const Plan& plan, Storage storage, Access access) {
  return std::ranges::any_of(plan.kernels, [&](const Kernel& kernel) {
    for (size_t i = 0; i < kernel.images.size(); ++i) {
      if (kernel.images[i].storage == storage && kernel.bindings[i] == access) return true;
    }
    return false;
  });
}

class DriverEnvironment : public testing::Environment {
  void SetUp() override {
    setenv("TFLARE_CACHE_MB", "0", 1);
    // Vulkan's validation layers report errors on standard output.
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 0);
    setenv("VK_LAYER_ENABLES", "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT", 0);
  }
};
// NOLINTNEXTLINE(cert-err58-cpp)
const auto* const kEnvironment = testing::AddGlobalTestEnvironment(new DriverEnvironment);

class DriverTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { testing::internal::CaptureStdout(); }
  void TearDown() override { EXPECT_EQ(testing::internal::GetCapturedStdout(), ""); }
};

/// Two maps, with a tensor of `channels` between them.
Network make_two_layer_network(int64_t channels) {
  Network network;
  const auto make_ramp = [](const Shape& shape) {
    std::vector<float> values(count_elements(shape));
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i * 7 % 23) / 8 - 1.25F;
    return Bytes::from_vector(std::move(values));
  };
  Graph& graph = network.graph;
  const Shape shape = {2, 5, 7, channels};
  const TensorId input = graph.input({.shape = shape});
  const TensorId scale = graph.constant({.shape = {7, channels}}, make_ramp({7, channels}));
  const TensorId intermediate = graph.map({.shape = shape}, [&](const Coordinates& at) {
    return graph.read(input, at) * graph.read(scale, {at[2], at[3]});
  });
  graph.outputs = {graph.map({.shape = shape}, [&](const Coordinates& at) {
    return graph.read(intermediate, {at[0], 4 - at[1], 6 - at[2], at[3]}) +
           graph.read(intermediate, {1 - at[0], at[1], at[2], channels - 1 - at[3]});
  })};
  network.inputs = {make_ramp(shape)};
  return network;
}

TEST_P(DriverTest, KeepsTensorsAndWeightsInEachKindOfImage) {
  for (const Storage storage : {Storage::kImageBuffer, Storage::kTexture2d, Storage::kTexture3d, Storage::kTextureArray,
                                Storage::kSingleTexture2d}) {
    SCOPED_TRACE(get_name(storage));
    const auto device = open_device(GetParam(), 0, "", std::string(get_name(storage))).device;
    const bool is_single = storage == Storage::kSingleTexture2d;
    const Network network = make_two_layer_network(is_single ? 1 : 8);
    const Plan plan = compile(network.graph, device->get_target(), {.fuse = false});
    const bool is_supported = GetParam() != "gles" || storage != Storage::kImageBuffer;
    EXPECT_EQ(has_image_binding(plan, is_single ? Storage::kTexture2d : storage, Access::kConstant), is_supported);
    EXPECT_EQ(has_image_binding(plan, storage, Access::kWrite) && has_image_binding(plan, storage, Access::kRead),
              is_supported);
    expect_matches_interpreter(device, plan, network, kFp32);
  }
}

TEST_P(DriverTest, RunsNetworksAndLoadsTheirSavedCode) {
  for (const auto& [architecture, precision, storage] :
       {std::tuple(kSqueezeExcite, kFp16, "texture_2d"), {kQuantized, kFp32, "buffer"}}) {
    const auto device = open_device(GetParam(), 0, "", storage).device;
    const Network network = make_random_network(architecture, 1);
    Plan plan = compile(network.graph, device->get_target(), {.precision = precision});
    plan.code = device->save(device->compile(plan.kernels));
    if (!plan.code.empty()) plan.kernels.clear();
    expect_matches_interpreter(device, plan, network, precision);
  }
}

TEST_P(DriverTest, LaunchesMoreGroupsThanTheAxisLimit) {
  constexpr int kGroups = 65537;
  const auto device = open_device(GetParam(), 0).device;
  KernelBuilder builder(device->get_target(), kGroups, 2);
  const int memory = builder.bind(Access::kWrite);
  builder.allocate_shared(8);
  builder.store({kShared, builder.thread() * 4}, 4, {cast(DataType::kU32, builder.group() + builder.thread())});
  builder.barrier();
  builder.store({memory, builder.group() * 2 + builder.thread()}, 1,
                builder.load({kShared, 4 - builder.thread() * 4}, 4));
  const Plan plan = {.kernels = {std::move(builder).finish()},
                     .launches = {{.bindings = {{Slice::Space::kOutput, 0, 0, get_padded_size(int64_t{2} * kGroups)}}}},
                     .outputs = {int64_t{2} * kGroups}};
  const Bytes bytes = Executable(device, plan).run(std::vector<Bytes>())[0];
  for (int i = 0; i < 2 * kGroups; ++i) ASSERT_EQ(bytes.span()[i], static_cast<std::byte>(i / 2 + 1 - i % 2)) << i;
}

TEST_P(DriverTest, CopiesMoreThanTheStagingBuffer) {
  const auto device = open_device(GetParam(), 0).device;
  std::vector<uint32_t> words((17 << 20) / 4 + 3);
  std::iota(words.begin(), words.end(), 0);
  const int64_t bytes = 4 * std::ssize(words);
  const std::unique_ptr<Buffer> buffer = device->allocate(bytes + 20);
  const std::unique_ptr<Queue> queue = device->make_queue();
  queue->write({buffer.get(), 20, bytes}, reinterpret_cast<const std::byte*>(words.data()));
  std::vector<uint32_t> downloaded(words.size());
  queue->read({buffer.get(), 20, bytes}, reinterpret_cast<std::byte*>(downloaded.data()));
  EXPECT_TRUE(downloaded == words);
}

INSTANTIATE_TEST_SUITE_P(All, DriverTest, testing::Values("opencl", "gles", "vulkan"),
                         [](const auto& info) { return info.param; });

class TargetTest : public testing::TestWithParam<std::string> {};

TEST_P(TargetTest, RunsEachArchitectureOnTheEmulator) {
  const auto device = open_device("emulator", 0, GetParam()).device;
  bool uses_textures = false;
  for (int i = 0; i < kArchitectures; ++i) {
    SCOPED_TRACE(i);
    const unsigned seed = hash_text(GetParam()).low % 1000 + i;
    const Precision precision = seed % 2 == 0 ? kFp32 : kFp16;
    const Network network = make_random_network(static_cast<Architecture>(i), seed);
    const Plan plan = compile(network.graph, device->get_target(), {.precision = precision, .fuse = i % 3 != 0});
    uses_textures = uses_textures || has_image_binding(plan, Storage::kTexture2d, Access::kWrite);
    expect_matches_interpreter(device, plan, network, precision);
  }
  EXPECT_EQ(uses_textures, GetParam() == "adreno" || GetParam() == "mali");
}

INSTANTIATE_TEST_SUITE_P(All, TargetTest, testing::Values("opencl", "adreno", "mali", "intel", "amd"),
                         [](const auto& info) { return info.param; });

TEST(StorageTest, FallsBackToBuffersPastTheLimits) {
  const Network network = make_two_layer_network(8);
  const auto count_textures = [&](const std::function<void(ImageLimits&)>& change) {
    Target target = get_named_target("mali");
    change(target.images);
    return compile(network.graph, target, {.fuse = false}).textures.size();
  };
  EXPECT_EQ(count_textures([](ImageLimits&) {}), 1);
  EXPECT_EQ(count_textures([](ImageLimits& limits) { limits.max_2d = 8; }), 0);
  EXPECT_EQ(count_textures([](ImageLimits& limits) { limits.max_read = 0; }), 0);
  EXPECT_EQ(count_textures([](ImageLimits& limits) { limits.max_written = 0; }), 0);
  EXPECT_EQ(count_textures([](ImageLimits& limits) { limits.texels.clear(); }), 0);
  EXPECT_THAT([] { open_device("emulator", 0, "", "texture"); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("texture_2d")));
}

TEST(StorageTest, KeepsOneToFourChannelsInASingleTexture) {
  const auto device = open_device("emulator", 0, "adreno", "single_texture_2d").device;
  for (int channels = 1; channels <= 4; ++channels) {
    const Network network = make_two_layer_network(channels);
    const Plan plan = compile(network.graph, device->get_target(), {.fuse = false});
    EXPECT_TRUE(has_image_binding(plan, Storage::kSingleTexture2d, Access::kWrite)) << channels;
    expect_matches_interpreter(device, plan, network, kFp32);
  }
}

int count_matrix_loads(const Plan& plan) {
  int count = 0;
  for (const Kernel& kernel : plan.kernels)
    for_each_statement(kernel.body, [&](const StatementInfo& info) { count += info.is<stmt::LoadMatrices>() ? 1 : 0; });
  return count;
}

TEST(BarrierTest, LiftingOutOfBranchesPreservesTheResult) {
  const auto device = open_device("emulator", 0, "opencl").device;
  KernelBuilder builder(device->get_target(), 2, 4);
  const int memory = builder.bind(Access::kWrite);
  builder.allocate_shared(16);
  // Each group rotates its threads' values, once more than the group before.
  for (int group = 0; group < 2; ++group) {
    builder.when(equal(builder.group(), group), [&] {
      std::vector<Expr> values = {builder.let(cast(DataType::kU32, builder.thread() + 10 * group))};
      builder.fold(group + 1, values, [&](const Expr&) {
        builder.store({kShared, builder.thread() * 4}, 4, values);
        builder.barrier();
        values = builder.load({kShared, (builder.thread() + 1) % 4 * 4}, 4);
        builder.barrier();
      });
      builder.store({memory, builder.thread() + 4 * group}, 1, values);
    });
  }
  Plan plan = {.kernels = {std::move(builder).finish()},
               .launches = {{.bindings = {{Slice::Space::kOutput, 0, 0, 16}}}},
               .outputs = {8}};
  lift_barriers(plan.kernels[0]);
  for_each_statement(plan.kernels[0].body, [](const StatementInfo& outer) {
    if (outer.is<stmt::If>())
      for_each_statement(*outer.body, [](const StatementInfo& inner) { EXPECT_FALSE(inner.is<stmt::Barrier>()); });
  });
  const Bytes bytes = Executable(device, plan).run(std::vector<Bytes>())[0];
  EXPECT_THAT((load_unaligned<std::array<uint8_t, 8>>(bytes.data())), testing::ElementsAre(1, 2, 3, 0, 12, 13, 10, 11));
}

TEST(CooperativeMatrixTest, PlainLoadsReplaceMatrixLoads) {
  const auto device = open_device("emulator", 0, "sm_75").device;
  EXPECT_TRUE(verify_mma_fragment_layout(*device, *device->get_target().find_mma_atom(DataType::kF16)));
  for (const Architecture architecture : {kInvertedBottleneck, kResidual, kAttention}) {
    const Network network = make_random_network(architecture, 2);
    Plan plan = compile(network.graph, device->get_target(), {.precision = kFp16});
    const int before = count_matrix_loads(plan);
    std::ranges::for_each(plan.kernels, expand_matrix_loads);
    EXPECT_LT(count_matrix_loads(plan), before);
    expect_matches_interpreter(device, plan, network, kFp16);
  }
}

/// No driver on the CPU has these features, so their text is only compiled.
TEST(CooperativeMatrixTest, GlslangCompilesEveryOptionalFeature) {
  constexpr GlslFlavor kFlavor = {.vulkan = true,
                                  .narrow_stores = true,
                                  .shared_blocks = true,
                                  .byte_dot = true,
                                  .matrices = true,
                                  .matrices_by_rows = true};
  Target target = get_named_target("amd");
  std::string all_sources;
  for (const auto& [architecture, matrices] :
       {std::pair(kSqueezeExcite, true), {kQuantized, true}, {kQuantized, false}, {kReductions, false}}) {
    target.ldmatrix = matrices;
    target.mma_atoms.clear();
    if (matrices) target.mma_atoms = {&get_quad_atom(DataType::kF16), &get_quad_atom(DataType::kI8)};
    for (const Kernel& kernel :
         compile(make_random_network(architecture, 1).graph, target, {.precision = kFp16}).kernels) {
      const std::string source = generate_glsl(legalize(kernel, target), kFlavor);
      const std::vector<uint32_t> words = vulkan::compile_to_spirv(source, true);
      EXPECT_EQ(vulkan::convert_to_khr_cooperative_matrix(words) != words, source.contains("coopmatNV"));
      all_sources += source;
    }
  }
  for (const char* word : {"fcoopmatNV", "icoopmatNV", "DOT_BYTES", "subgroupShuffleXor", "shared Shared16"})
    EXPECT_NE(all_sources.find(word), std::string::npos) << word;
}

}  // namespace
}  // namespace tflare

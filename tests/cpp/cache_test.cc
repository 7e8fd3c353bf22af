// Cache behaviour that only the C++ API exposes. tests/python/test_cache.py covers the rest.
#include <gmock/gmock.h>

#include "api/runner_data.h"
#include "base/archive.h"
#include "base/error.h"
#include "plan/serialization.h"
#include "small_model.h"
#include "temporary_cache.h"
#include "tflare/compile.h"

namespace tflare {
namespace {

PlanOrigin get_plan_origin(Runner& runner) {
  runner.prepare();
  return runner.data().instance->origin();
}

class CacheTest : public testing::Test {
 protected:
  TemporaryCache cache_;
  Options options_ = {.backend = "vulkan", .cache_dir = cache_.get_directory()};
};

TEST_F(CacheTest, KeyDependsOnTheCustomOpDefinition) {
  auto data = std::make_shared<Model::Data>();
  data->file = Bytes::from_vector(std::vector<char>(8));
  data->view.subgraphs = {{
      .tensors = {{.shape = {2}}, {.shape = {2}}},
      .inputs = {0},
      .outputs = {1},
      .operators = {{.code = tflite::Builtin::CUSTOM, .custom_name = "Scale", .inputs = {0}, .outputs = {1}}},
  }};
  for (const auto& [factor, origin] :
       {std::pair(2.0F, PlanOrigin::kCompiler), {3.0F, PlanOrigin::kCompiler}, {2.0F, PlanOrigin::kCache}}) {
    options_.custom_ops = {{"Scale", [multiplier = factor](custom::Builder& op) {
                              const auto scaled = [&](const custom::Index& at) {
                                return op.read(op.inputs()[0], at) * multiplier;
                              };
                              return std::vector{op.map({2}, scaled)};
                            }}};
    Runner runner(Model(data), options_);
    EXPECT_EQ(get_plan_origin(runner), origin);
    EXPECT_EQ(run_on_host_memory(runner, {{1, 2}}), (Arrays{{factor, 2 * factor}}));
  }
}

TEST_F(CacheTest, StoresTextures) {
  options_.storage = "texture_2d";
  options_.fusion = false;
  Runner cold(make_small_model(), options_);
  const Arrays expected = run_on_host_memory(cold, make_small_inputs());
  Runner warm(make_small_model(), options_);
  EXPECT_EQ(get_plan_origin(warm), PlanOrigin::kCache);
  EXPECT_FALSE(warm.data().instance->executable().get_plan().textures.empty());
  EXPECT_EQ(run_on_host_memory(warm, make_small_inputs()), expected);
}

TEST_F(CacheTest, ReportsProgressAndCompletion) {
  std::vector<std::string> steps;
  options_.progress = [&](const std::string& step) { steps.push_back(step); };
  Runner(make_small_model(), options_).prepare();
  EXPECT_THAT(steps, testing::Contains(testing::MatchesRegex("compiling [0-9]+ kernels")));
  EXPECT_EQ(steps.back(), "");
}

TEST(ProgramCacheTest, ProgramOutlivesItsRunner) {
  const auto compile_program = [] {
    Runner runner(make_small_model(), {.backend = "vulkan", .cache = false});
    runner.prepare();
    return std::weak_ptr(runner.data().instance->executable().get_programs().at(0));
  };
  const std::weak_ptr<const Program> first = compile_program();
  EXPECT_FALSE(first.expired());
  EXPECT_EQ(compile_program().lock(), first.lock());
}

TEST(ConstantPoolTest, SharesALargeConstantOnlyIfAllOfItIsEqual) {
  const auto make_constant = [](int last) {
    Constant constant;
    for (const int value : {1, 2, last}) {
      constant.chunks.push_back({12 << 20, [value](std::span<std::byte> to) {
                                   std::memset(to.data(), value, to.size());
                                   return hash_bytes(to.data(), to.size());
                                 }});
    }
    return constant;
  };
  const auto device = open_device("vulkan", 0).device;
  const auto queue = device->make_queue();
  ConstantPool pool;
  const auto ranges = pool.upload(*device, *queue, std::array{make_constant(3), make_constant(4), make_constant(3)});
  EXPECT_EQ(ranges[0].buffer, ranges[2].buffer);
  std::array<std::byte, kBufferPadding> tail{};
  queue->read({ranges[1].buffer.get(), (36 << 20) - kBufferPadding, kBufferPadding}, tail.data());
  EXPECT_THAT(tail, testing::Each(std::byte{4}));
}

/// Serializes `plan` without constants, so the result is only the index and its trailer.
std::vector<std::byte> serialize_plan(const Plan& plan) {
  std::vector<std::byte> file;
  Plan empty_plan;
  const PlanWriter writer(empty_plan,
                          [&](int64_t, std::span<const std::byte> bytes) { file = {bytes.begin(), bytes.end()}; });
  writer.finish({}, {.output_shapes = std::vector<Shape>(plan.outputs.size())}, plan, {});
  return file;
}

TEST(SavedPlanTest, CorruptedPlanIsRejectedOrStaysInBounds) {
  const std::vector<std::byte> intact =
      serialize_plan({.launches = {{.bindings = {{.offset = 16, .bytes = 32}}, .ops = {"ADD"}}},
                      .inputs = {4},
                      .outputs = {4},
                      .arenas = {48}});
  const size_t checksum_offset = intact.size() - sizeof(Hash);
  const size_t index_size = checksum_offset - sizeof(int64_t);
  int rejected_count = 0;
  for (size_t at = 0; at < index_size; ++at) {
    for (const uint8_t value : {0x00, 0x01, 0x7F, 0xFF}) {
      std::vector<std::byte> file = intact;
      file[at] = std::byte{value};
      const Hash checksum = hash_values(hash_bytes(file.data(), index_size), Hash());
      std::memcpy(&file[checksum_offset], &checksum, sizeof checksum);
      try {
        const Plan plan = read_plan(make_source(Bytes::from_vector(file)), {}).plan;
        const Slice& slice = plan.launches.at(0).bindings.at(0);
        EXPECT_TRUE(slice.offset >= 0 && slice.offset + slice.bytes <= get_padded_size(plan.arenas.at(slice.buffer)))
            << at;
      } catch (const Error& error) {
        EXPECT_EQ(error.kind(), ErrorKind::kInvalidModel) << at;
        ++rejected_count;
      }
    }
  }
  EXPECT_THAT(rejected_count, testing::AllOf(testing::Gt(index_size), testing::Lt(3 * index_size)));
}

/// The checksum is valid, but a size is so large that arithmetic on it would overflow.
TEST(SavedPlanTest, RejectsSizesThatOverflow) {
  const auto round_trip_plan = [](const Plan& plan) {
    return read_plan(make_source(Bytes::from_vector(serialize_plan(plan))), {}).plan;
  };
  const auto make_texture = [](int extent) { return Texture{{Storage::kTexture3d, {4, 4}, extent, extent, extent}}; };
  EXPECT_EQ(round_trip_plan({.inputs = {4}, .outputs = {4}, .arenas = {4}, .textures = {make_texture(4)}}).arenas.at(0),
            4);
  const Plan invalid_plans[] = {{.inputs = {INT64_MAX}},
                                {.outputs = {INT64_MAX}},
                                {.arenas = {INT64_MAX}},
                                {.arenas = {-1}},
                                {.textures = {make_texture(INT32_MAX)}},
                                {.textures = {make_texture(-1)}}};
  for (const Plan& plan : invalid_plans) {
    EXPECT_THAT([&] { round_trip_plan(plan); }, testing::ThrowsMessage<Error>("a saved plan is damaged"))
        << &plan - invalid_plans;
  }
}

TEST(CompiledModelTest, RoundTripsThroughMemory) {
  const Model source(TFLARE_FIXTURES "/version1.tflare");
  const Options options = {.backend = "vulkan", .precision = Precision::kFp16, .cache = false};
  Runner runner{Model(compile_model(source, options, {{.input_shapes = {{2, 1}}}}))};
  runner.resize(0, {2, 1});
  EXPECT_EQ(get_plan_origin(runner), PlanOrigin::kCompiledModel);
  EXPECT_EQ(run_on_host_memory(runner, {{1, 2}}), (Arrays{{3, 5}}));
}

TEST(CompiledModelTest, StoredOptionsReplaceDefaultsUnlessInheritanceIsOff) {
  const Model source(TFLARE_FIXTURES "/version1.tflare");
  const Model compiled(
      compile_model(source, {.backend = "vulkan", .fusion = false, .cache = false, .rounding = Rounding::kFixed}));
  EXPECT_EQ(compiled.options().rounding, Rounding::kFixed);
  EXPECT_FALSE(compiled.options().fusion);
  EXPECT_EQ(Model(compile_model(compiled, {.cache = false})).options().rounding, Rounding::kFixed);

  Runner with_defaults(compiled);
  EXPECT_EQ(get_plan_origin(with_defaults), PlanOrigin::kCompiledModel);
  Runner with_backend(compiled, {.backend = "vulkan", .cache = false});
  EXPECT_EQ(get_plan_origin(with_backend), PlanOrigin::kCompiledModel);
  Runner overridden(compiled, {.backend = "vulkan", .cache = false, .inherit_stored = false});
  EXPECT_EQ(get_plan_origin(overridden), PlanOrigin::kCompiler);
}

TEST(CompiledModelTest, UnknownStoredOptionIsRejectedByName) {
  const Model source(TFLARE_FIXTURES "/version1.tflare");
  for (const StoredOption& option : {StoredOption{"dither", "on"}, {"rounding", "stochastic"}, {"cache_dir", "/"}}) {
    const std::vector<std::byte> file = write_compiled_file({.model = source.data()->file, .options = {option}});
    EXPECT_THAT([&] { Model{file}; }, testing::ThrowsMessage<Error>(testing::HasSubstr(option.key)));
  }
}

}  // namespace
}  // namespace tflare

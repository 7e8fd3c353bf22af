// Properties that outputs do not show: the op table's page, the size of weights on the device, and the plan cache.
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "api/runner_data.h"
#include "memory_use.h"
#include "tflite/lowering/op_table.h"

namespace tflare {
namespace {

using tflite::Builtin;
using tflite::ElementType;

constexpr int64_t kWidth = 128;

/// The tests run from the root of the repository.
TEST(OpTable, GeneratedPageIsCurrent) {
  const std::filesystem::path path = "docs/ops.md";
  if (std::getenv("TFLARE_WRITE_DOCS") != nullptr) std::ofstream(path) << tflite::describe_ops();
  std::ostringstream page;
  page << std::ifstream(path).rdbuf();
  EXPECT_EQ(page.str(), tflite::describe_ops()) << "TFLARE_WRITE_DOCS=1 makes this test rewrite the page";
}

Model make_model(std::vector<tflite::Tensor> tensors, std::vector<tflite::Operator> operators) {
  auto data = std::make_shared<Model::Data>();
  const int last = static_cast<int>(tensors.size()) - 1;
  data->view.subgraphs = {
      {.tensors = std::move(tensors), .inputs = {0}, .outputs = {last}, .operators = std::move(operators)}};
  return Model(std::move(data));
}

/// Multiplies a float input by quantized weights, through a DEQUANTIZE op if `dequantize` is set.
Model make_dense_layer(ElementType type, const tflite::Quantization& quantization, bool dequantize) {
  const Shape shape = {kWidth, kWidth};
  std::vector<tflite::Operator> operators = {
      {.code = Builtin::FULLY_CONNECTED, .inputs = {0, dequantize ? 3 : 1}, .outputs = {4}}};
  if (dequantize) operators.insert(operators.begin(), {.code = Builtin::DEQUANTIZE, .inputs = {1}, .outputs = {3}});
  return make_model(
      {{.shape = {1, kWidth}},
       {.type = type,
        .shape = shape,
        .quantization = quantization,
        .data = Bytes::from_vector(std::vector<int8_t>(kWidth * kWidth, 0x11))},
       {.shape = {kWidth, kWidth / 32}, .data = Bytes::from_vector(std::vector<float>(kWidth * kWidth / 32, 0.5F))},
       {.shape = shape},
       {}},
      operators);
}

const Executable& prepare_executable(Runner& runner, int64_t rows) {
  runner.resize(0, {rows, kWidth});
  runner.prepare();
  return runner.data().instance->executable();
}

TEST(Lowering, WeightsStayQuantizedOnTheDevice) {
  const tflite::Quantization quantizations[] = {
      {.scales = {0.5F}}, {.scales = std::vector<float>(kWidth, 0.5F)}, {.blocks = {{.scales = 2, .size = 32}}}};
  for (const auto& [type, bits] : {std::pair(ElementType::kInt8, 8), std::pair(ElementType::kInt4, 4)}) {
    for (const tflite::Quantization& quantization : quantizations) {
      for (const int variant : {0, 1, 2, 3}) {
        SCOPED_TRACE(testing::Message() << bits << " bits, quantization " << &quantization - quantizations
                                        << ", variant " << variant);
        const auto precision = variant % 2 == 0 ? Precision::kFp32 : Precision::kFp16;
        Runner runner(make_dense_layer(type, quantization, variant / 2 == 1),
                      {.backend = "emulator", .precision = precision});
        for (const int64_t rows : {1, 32}) {
          int64_t bytes = 0;
          for (const Launch& launch : prepare_executable(runner, rows).get_plan().launches) {
            for (const Slice& slice : launch.bindings)
              bytes += slice.space == Slice::Space::kConstant ? slice.bytes : 0;
          }
          // Allow one extra bit per weight for the scales.
          EXPECT_LE(bytes * 8, kWidth * kWidth * (bits + 1)) << rows << " rows";
        }
      }
    }
  }
}

TEST(Lowering, RearrangedWeightsAreNotCopied) {
  constexpr int64_t kExtent = 1024;
  const auto make_quantized_tensor = [](Shape shape, ElementType type = ElementType::kUint8) {
    return tflite::Tensor{.type = type, .shape = std::move(shape), .quantization = {{1}, {3}}};
  };
  const Bytes file = Bytes::from_vector(std::vector<float>(4 * kExtent * kExtent));
  const auto attach_data = [&](tflite::Tensor tensor) {
    tensor.data = file;
    return tensor;
  };
  const tflite::Tensor size = {
      .type = ElementType::kInt32, .shape = {4}, .data = Bytes::from_vector(std::vector<int32_t>{1, 2, 2, kExtent})};
  const Model models[] = {
      make_model({make_quantized_tensor({1, kExtent}), attach_data(make_quantized_tensor({kExtent, kExtent})),
                  make_quantized_tensor({})},
                 {{.code = Builtin::FULLY_CONNECTED, .inputs = {0, 1}, .outputs = {2}}}),
      make_model({{.shape = {1, kExtent}}, attach_data({.shape = {kExtent, kExtent}}), {}},
                 {{.code = Builtin::BATCH_MATMUL, .inputs = {0, 1}, .outputs = {2}}}),
      make_model({{.shape = {1, 1, 1, kExtent}}, size, attach_data({.shape = {kExtent, 2, 2, kExtent}}), {}},
                 {{.code = Builtin::TRANSPOSE_CONV,
                   .inputs = {1, 2, 0},
                   .outputs = {3},
                   .options = tflite::TransposeConvOptions{.stride_w = 2, .stride_h = 2}}}),
  };
  for (const Model& model : models) {
    const int64_t before = get_heap_bytes();
    const tflite::LoweredSubgraph lowered = tflite::lower_subgraph(model.data()->view, 0);
    EXPECT_LT(get_heap_bytes() - before, kExtent * kExtent / 4) << "model " << &model - models;
  }
}

TEST(Contents, LazyRangesMatchMaterializedContents) {
  constexpr int64_t kRows = 301, kColumns = 443;
  std::vector<uint8_t> values(kRows * kColumns * 8);
  for (size_t i = 0; i < values.size(); ++i) values[i] = i * i % 251;
  for (const DataType type : {DataType::kI4, DataType::kI8, DataType::kF16, DataType::kI32, DataType::kI64}) {
    const int64_t size = get_byte_size(type, {kRows, kColumns});
    const Contents original = Bytes::from_vector(values).slice(0, size);
    const Contents permuted = transpose_contents(original, type, {kRows, 1, kColumns}, {2, 0, 1});
    const Contents materialized = permuted.materialize();
    for (int64_t i = 0; i < kRows * kColumns; i += 7) {
      const int64_t expected = original.get_element(type, i % kRows * kColumns + i / kRows);
      ASSERT_TRUE(permuted.get_element(type, i) == expected && materialized.get_element(type, i) == expected)
          << get_name(type) << i;
    }
    std::vector<std::byte> scratch;
    const std::byte* boundary = concatenate_contents({permuted, original}).get_range(size - 800, 1600, scratch);
    EXPECT_EQ(std::memcmp(boundary, materialized.materialize().data() + size - 800, 800), 0);
    EXPECT_EQ(std::memcmp(boundary + 800, values.data(), 800), 0);
  }
}

TEST(Lowering, RecentPlansAreCachedAndShareWeights) {
  Runner runner(make_dense_layer(ElementType::kInt8, {.scales = {1}}, false), {.backend = "emulator", .max_plans = 2});
  const auto run_and_get_weights = [&](int64_t rows) {
    const Executable& executable = prepare_executable(runner, rows);
    std::ranges::fill(runner.input(0).elements<float>(), 1);
    runner.run();
    EXPECT_THAT(runner.output(0).elements<float>(),
                testing::AllOf(testing::SizeIs(rows * kWidth), testing::Each(0x11 * kWidth)));
    return executable.get_range({.space = Slice::Space::kConstant}).buffer;
  };
  const Buffer* weights = run_and_get_weights(16);
  for (const auto& [rows, compilations] : {std::pair(32, 2), {16, 2}, {32, 2}, {48, 3}, {32, 3}, {16, 4}}) {
    EXPECT_EQ(run_and_get_weights(rows), weights);
    EXPECT_EQ(runner.data().session->get_compilation_count(), compilations);
  }
}

TEST(Lowering, CustomOpErrorNamesTheOp) {
  using namespace custom;
  const Model model = make_model({{.shape = {2, 3}}, {}},
                                 {{.code = Builtin::CUSTOM, .custom_name = "Mine", .inputs = {0}, .outputs = {1}}});
  const std::pair<std::function<Number(Builder&, const Index&)>, const char*> invalid_formulas[] = {
      {[](Builder& op, const Index& at) { return op.read(op.inputs()[0], at); }, "with 1 indices"},
      {[](Builder& op, const Index& at) { return op.read(op.inputs()[0], {at[0], 0.5F}); }, "a float as an index"},
      {[](Builder& op, const Index& at) { return op.read({.id = 9}, at); }, "from another call"},
      {[](Builder& op, const Index&) { return op.read(op.map({}, [](const Index&) { return 1; }), {}); },
       "inside the formula"},
  };
  for (const auto& invalid_formula : invalid_formulas) {
    const auto define = [&](Builder& op) {
      return std::vector{op.map({2}, [&](const Index& at) { return invalid_formula.first(op, at); })};
    };
    Runner runner(model, {.backend = "emulator", .custom_ops = {{"Mine", define}}});
    EXPECT_THAT([&] { runner.prepare(); },
                testing::ThrowsMessage<Error>(
                    testing::AllOf(testing::HasSubstr("op 0 (Mine)"), testing::HasSubstr(invalid_formula.second))));
  }
}

}  // namespace
}  // namespace tflare

// Each rewrite pass preserves the graph's outputs and performs its intended transformation.
#include "graph/passes/rewrite.h"

#include <gtest/gtest.h>

#include <cmath>

#include "graph/interpret.h"
#include "graph/passes/precision.h"
#include "random_network.h"

namespace tflare {
namespace {

using enum DataType;

Bytes make_sine_bytes(const Shape& shape) {
  std::vector<float> values(count_elements(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = std::sin(static_cast<float>(i)) + 0.5F;
  return Bytes::from_vector(std::move(values));
}

Graph rewrite_and_verify(Graph graph, std::vector<Bytes> inputs, const std::function<void(Graph&)>& rewrite,
                         double tolerance = 1e-5) {
  for (size_t i = inputs.size(); i < graph.inputs.size(); ++i)
    inputs.push_back(make_sine_bytes(graph[graph.inputs[i]].shape));
  const std::vector<Bytes> expected = interpret(graph, inputs);
  rewrite(graph);
  const std::vector<Bytes> actual = interpret(graph, inputs);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_LE(compute_relative_error(graph[graph.outputs[i]], actual[i], expected[i]), tolerance) << "output " << i;
  }
  return graph;
}

void fuse_graph_maps(Graph& graph) { fuse_maps(graph, 4); }

TensorId add_shift(Graph& graph, TensorId x, const Shape& shape, int offset) {
  return graph.map({kF32, shape}, [&](const Coordinates& at) { return graph.read(x, {at[0], at[1] + offset, at[2]}); });
}

TensorId add_convolution(Graph& graph, TensorId x) {
  const Shape shape = graph[x].shape;
  const Shape weights = {shape[2], 3, shape[2]};
  return graph.contract({kF32, {1, shape[1] - 2, shape[2]}},
                        {x, graph.constant({kF32, weights}, make_sine_bytes(weights)), {{}}});
}

TensorId add_map(Graph& graph, TensorId x, Op function) {
  return graph.map({kF32, graph[x].shape}, [&](const Coordinates& at) { return call(function, graph.read(x, at)); });
}

TEST(Rewrite, EachPassPreservesNetworkOutputs) {
  const std::function<void(Graph&)> rewrites[] = {fuse_graph_maps, merge_projections, split_reductions,
                                                  transpose_window_weights,
                                                  [](Graph& graph) { split_concats(graph, 2); }};
  for (int architecture = 0; architecture < kArchitectures; ++architecture) {
    for (const auto& rewrite : rewrites) {
      SCOPED_TRACE(testing::Message() << "architecture " << architecture << ", rewrite " << &rewrite - rewrites);
      const Network network = make_random_network(static_cast<Architecture>(architecture), &rewrite - rewrites);
      rewrite_and_verify(network.graph, network.inputs, rewrite);
    }
  }
}

TEST(Rewrite, PadAndActivationFuseIntoAConvolution) {
  Graph graph;
  const TensorId padded = add_shift(graph, graph.input({kF32, {1, 9, 4}}), {1, 12, 4}, -2);
  graph.outputs = {add_map(graph, add_convolution(graph, padded), Op::kTanh)};
  const Graph fused = rewrite_and_verify(graph, {}, fuse_graph_maps);
  ASSERT_EQ(fused.nodes.size(), 1);
  EXPECT_EQ(std::get<Contraction>(fused.nodes[0].form).window_dimensions[0].pad, 2);
}

TEST(Rewrite, APadStaysZeroAroundACropOrAFunction) {
  Graph graph;
  const TensorId x = graph.input({kF32, {1, 9, 4}});
  for (const TensorId inner : {add_shift(graph, x, {1, 5, 4}, 2), add_map(graph, x, Op::kExp)}) {
    graph.outputs.push_back(add_convolution(graph, add_shift(graph, inner, {1, 13, 4}, -2)));
  }
  rewrite_and_verify(graph, {}, fuse_graph_maps);
}

TEST(Rewrite, NarrowIntegersStillWrapWhenFused) {
  Graph graph;
  const TensorId x = graph.input({kF32, {64}});
  const TensorId byte =
      graph.map({kI8, {64}}, [&](const Coordinates& at) { return cast(kI32, graph.read(x, at) * 400); });
  graph.outputs = {graph.map({kI32, {64}}, [&](const Coordinates& at) { return graph.read(byte, at) / 3; })};
  EXPECT_EQ(rewrite_and_verify(graph, {}, fuse_graph_maps, 0).nodes.size(), 1);
}

TEST(Rewrite, NoNodeReadsMoreTensorsThanAllowed) {
  Graph graph;
  std::vector<TensorId> inputs;
  for (int i = 0; i < 23; ++i) inputs.push_back(add_map(graph, graph.input({kF32, {2, 1 + i % 3}}), Op::kAbs));
  graph.outputs = {graph.concat(inputs, 1)};
  const auto split_and_fuse = [](Graph& target_graph) {
    split_concats(target_graph, 4);
    fuse_graph_maps(target_graph);
  };
  for (const Node& node : rewrite_and_verify(graph, {}, split_and_fuse, 0).nodes) EXPECT_LE(node.inputs().size(), 4);
}

TEST(Rewrite, InputsBeyondTheLimitArePackedAndKeepTheirBits) {
  Graph graph;
  const TensorId x = graph.input({kF32, {2, 3}});
  std::vector<TensorId> inputs = {x};
  for (const DataType type : {kI8, kBool, kI64, kF16, kU32}) {
    inputs.push_back(graph.map({type, {2, 3}, type == kI8 ? 7 : 0}, [&](const Coordinates& at) {
      return cast(type, call(Op::kAbs, graph.read(x, at)) * 50);
    }));
  }
  graph.outputs = {graph.map({kF32, {2, 5}}, [&](const Coordinates& at) {
    Expr sum = 0.0F;
    for (const TensorId input : inputs) sum = sum + cast(kF32, graph.read(input, {at[0], at[1] - 1}));
    return sum;
  })};
  const auto limit = [](Graph& target_graph) { limit_inputs(target_graph, 2); };
  for (const Node& node : rewrite_and_verify(graph, {}, limit, 0).nodes) EXPECT_LE(node.inputs().size(), 2);
}

TEST(Rewrite, LongSumIsSplitAndStaysInFp32) {
  Graph graph;
  const TensorId x = add_convolution(graph, graph.input({kF32, {1, 5003, 3}}));
  const TensorId sum =
      graph.reduce({kF32, {3}}, ReduceOp::kSum, {5001}, [&](const Coordinates& at, const Coordinates& reduction_index) {
        return call(Op::kAbs, graph.read(x, {0, reduction_index[0], at[0]})) * 100;
      });
  graph.outputs = {add_map(graph, sum, Op::kSqrt)};
  EXPECT_EQ(rewrite_and_verify(graph, {}, split_reductions, 1e-4).nodes.size(), graph.nodes.size() + 1);
  const Graph demoted = rewrite_and_verify(graph, {}, [](Graph& g) { demote_to_fp16(g); }, 1e-3);
  EXPECT_EQ(demoted[x].element, kF16);
  EXPECT_EQ(demoted[sum].element, kF32);
}

TEST(Rewrite, PaddedPoolsAndBoundedFunctionsUseFp16) {
  Graph graph;
  const TensorId x = add_convolution(graph, graph.input({kF32, {1, 12, 4}}));
  const Shape shape = graph[x].shape;
  const auto function = [&](const std::function<Expr(const Expr&)>& formula) {
    return graph.map({kF32, shape}, [&](const Coordinates& at) { return formula(graph.read(x, at)); });
  };
  const TensorId pooled =
      graph.reduce({kF32, shape}, ReduceOp::kMax, {3, 1}, [&](Coordinates at, const Coordinates& reduction_index) {
        at[1] = at[1] + reduction_index[0] - 1;
        return select(within(at, shape), graph.read(x, at), get_reduction_identity(ReduceOp::kMax, kF32));
      });
  const std::vector<TensorId> bounded = {pooled, function([](const Expr& a) { return call(Op::kExp, min(a, 0)); }),
                                         function([](const Expr& a) { return clamp(a * a, 0, 6); })};
  const std::vector<TensorId> unbounded = {function([](const Expr& a) { return call(Op::kExp, min(a, 20)); }),
                                           function([](const Expr& a) { return max(a * a, 0); }),
                                           function([](const Expr& a) { return min(a * -1e6F, 6); })};
  for (const TensorId id : bounded) graph.outputs.push_back(add_convolution(graph, id));
  for (const TensorId id : unbounded) graph.outputs.push_back(add_convolution(graph, id));
  demote_to_fp16(graph);
  for (const TensorId id : bounded) EXPECT_EQ(graph[id].element, kF16);
  for (const TensorId id : unbounded) EXPECT_EQ(graph[id].element, kF32);
}

TEST(Rewrite, ConcatenatedSlicesAreReplacedByTheirSource) {
  Graph graph;
  const TensorId x = graph.input({kF32, {1, 9, 4}});
  const TensorId front = add_shift(graph, x, {1, 4, 4}, 0);
  const TensorId back = add_shift(graph, x, {1, 5, 4}, 4);
  graph.outputs = {graph.concat({back, front, back, front}, 1), graph.concat({front, back}, 1),
                   graph.concat({front, add_shift(graph, x, {1, 5, 4}, 3)}, 1)};
  const Graph rejoined = rewrite_and_verify(graph, {}, rejoin_slices, 0);
  const Node& node = rejoined.nodes[Uses(rejoined).producer[rejoined.outputs[0]]];
  EXPECT_EQ(std::get<Concat>(node.form).inputs, (std::vector{back, x, front}));
}

TEST(Graph, StopsFoldingConstantsWhenTheBudgetIsExhausted) {
  Graph graph;
  const auto is_folded = [&](int64_t count) {
    return graph[graph.map({DataType::kI32, {count}}, [](const Coordinates& at) { return at[0]; })].data.has_value();
  };
  EXPECT_TRUE(is_folded(5000));
  EXPECT_EQ(graph.folded_terms, 5000);
  graph.folded_terms = 1 << 27;
  EXPECT_FALSE(is_folded(5000));
  EXPECT_TRUE(is_folded(kMaxRank));
}

TEST(Rewrite, EachOutputGetsASeparateNode) {
  Graph graph;
  const TensorId x = graph.input({kF32, {3}});
  const TensorId y = add_map(graph, x, Op::kAbs);
  add_map(graph, y, Op::kExp);
  graph.outputs = {x, y, y, graph.constant({kF32, {2}}, make_sine_bytes({2}))};
  const auto separate = [](Graph& target_graph) {
    separate_outputs(target_graph);
    order_nodes(target_graph);
  };
  EXPECT_EQ(rewrite_and_verify(graph, {}, separate, 0).nodes.size(), 4);
}

}  // namespace
}  // namespace tflare

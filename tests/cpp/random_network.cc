#include "random_network.h"

#include <cmath>
#include <random>
#include <utility>

#include "expr/evaluate.h"

namespace tflare {
namespace {

using enum DataType;

class Builder {
 public:
  explicit Builder(unsigned seed) : random_(seed) {}

  Network build(Architecture architecture) && {
    switch (architecture) {
      case Architecture::kSeparable: build_separable(); break;
      case Architecture::kInvertedBottleneck: build_inverted_bottleneck(false); break;
      case Architecture::kResidual: build_residual(); break;
      case Architecture::kSqueezeExcite: build_inverted_bottleneck(true); break;
      case Architecture::kAttention: build_attention(); break;
      case Architecture::kHeads: build_detection_heads(); break;
      case Architecture::kQuantized: build_quantized(); break;
      case Architecture::kReductions: build_reductions(); break;
      case Architecture::kWide: build_wide(); break;
      case Architecture::kGrouped: build_grouped(); break;
      case Architecture::kLongAttention: build_long_attention(); break;
    }
    return {std::move(graph_), std::move(inputs_)};
  }

 private:
  int64_t choose(std::initializer_list<int64_t> choices) { return choices.begin()[random_() % choices.size()]; }
  int64_t choose_channels() { return choose({3, 8, 13, 16, 24, 28, 40}); }
  Shape get_shape(TensorId id) const { return graph_[id].shape; }

  Bytes make_random_bytes(const TensorType& type, float scale) {
    std::vector<std::byte> bytes(get_byte_size(type.element, type.shape));
    for (int64_t i = 0; i < count_elements(type.shape); ++i) {
      const float value = scale * (static_cast<float>(random_() % 2001) / 1000 - 1);
      store_element(type.element, bytes.data(), i,
                    is_float(type.element) ? float_to_scalar(value) : std::lround(value));
    }
    return Bytes::from_vector(std::move(bytes));
  }
  TensorId add_constant(const TensorType& type, float scale) {
    return graph_.constant(type, make_random_bytes(type, scale));
  }
  TensorId add_input(const TensorType& type, float scale = 1) {
    inputs_.push_back(make_random_bytes(type, scale));
    return graph_.input(type);
  }
  TensorId add_image_input(const Shape& sizes = {}) {
    const int64_t batch = choose({1, 1, 2});
    const int64_t height = choose({1, 5, 7, 12, 19});
    const int64_t width = choose({2, 7, 9, 16, 23});
    return add_input({.shape = sizes.empty() ? Shape{batch, height, width, choose_channels()} : sizes});
  }

  template <typename Function>
  TensorId add_binary_map(TensorId a, TensorId b, Function function) {
    return graph_.map({.shape = get_shape(a)}, [&](const Coordinates& at) {
      Coordinates other = at;
      for (size_t axis = 0; axis < at.size(); ++axis) {
        if (get_shape(b)[axis] == 1) other[axis] = 0;
      }
      return function(graph_.read(a, at), graph_.read(b, other));
    });
  }
  TensorId add(TensorId a, TensorId b) { return add_binary_map(a, b, std::plus()); }
  TensorId add_sigmoid(TensorId x) {
    return add_binary_map(x, x,
                          [](const Expr& a, const Expr&) { return call(Op::kReciprocal, call(Op::kExp, -a) + 1); });
  }
  TensorId activate(TensorId x) {
    if (choose({0, 1}) == 0) return add_binary_map(x, add_sigmoid(x), std::multiplies());
    return add_binary_map(x, x, [](const Expr& a, const Expr&) { return clamp(a, -0.25F, 6.0F); });
  }

  /// With `outputs` 0, in groups of `group` channels. An int8 input gives an int8 output.
  TensorId add_conv(TensorId x, int64_t outputs, int64_t window, int64_t stride = 1, int64_t dilation = 1,
                    int64_t group = 1) {
    Shape out = get_shape(x);
    const bool is_quantized = graph_[x].element == kI8;
    const int64_t k = outputs == 0 ? group : out[3];
    Contraction contraction{.input = x, .groups = out[3] / k};
    out[3] = outputs == 0 ? out[3] : outputs;
    for (const int axis : {1, 2}) {
      const int64_t size = std::exchange(out[axis], ceil_div(out[axis], stride));
      const int64_t padding = std::max<int64_t>((out[axis] - 1) * stride + (window - 1) * dilation + 1 - size, 0);
      contraction.window_dimensions.push_back({stride, dilation, (padding + choose({0, 1})) / 2});
    }
    const float scale = std::sqrt(3 / static_cast<float>(window * window * k));
    const auto element =
        is_quantized
            ? kI8
            : static_cast<DataType>(choose({int64_t(kF32), int64_t(kF32), int64_t(kF16), int64_t(kI8), int64_t(kI4)}));
    const float range = element == kI8 ? 127 : element == kI4 ? 7 : scale;
    contraction.weights = add_constant({element, {out[3], window, window, k}}, range);
    const TensorId bias = add_constant({.shape = {out[3]}}, 0.5F);
    const TensorType type{is_quantized ? kI8 : kF32, out,
                          static_cast<int32_t>(is_quantized ? choose({0, -128, 5}) : 0)};
    return graph_.contract(type, contraction, [&](const Coordinates& at, const Expr& sum) {
      const Expr value = cast(kF32, sum) * (scale / range) + graph_.read(bias, {at[3]});
      return is_quantized ? cast(kI32, clamp(call(Op::kRoundEven, value), -128.0F, 127.0F)) : value;
    });
  }

  TensorId add_dense(TensorId x, int64_t outputs) {
    Shape out = get_shape(x);
    const int64_t k = std::exchange(out.back(), outputs);
    const TensorId weights = add_constant({.shape = {outputs, k}}, std::sqrt(3 / static_cast<float>(k)));
    const TensorId bias = add_constant({.shape = {outputs}}, 0.5F);
    return graph_.contract({.shape = out}, {x, weights}, [&](const Coordinates& at, const Expr& sum) {
      return sum + graph_.read(bias, {at.back()});
    });
  }

  /// Keeps the reduced axes. A sum is divided by the number of its terms.
  TensorId reduce(TensorId x, ReduceOp reduce_op, const std::vector<int>& reduced) {
    Shape out = get_shape(x);
    Shape extents;
    for (const int axis : reduced) extents.push_back(std::exchange(out[axis], 1));
    const auto term = [&](Coordinates at, const Coordinates& reduction_index) {
      for (size_t i = 0; i < reduced.size(); ++i) at[reduced[i]] = reduction_index[i];
      return graph_.read(x, at);
    };
    const float scale = reduce_op == ReduceOp::kSum ? 1 / static_cast<float>(count_elements(extents)) : 1;
    return graph_.reduce({.shape = out}, reduce_op, extents, term,
                         [&](const Coordinates&, const Expr& sum) { return sum * scale; });
  }

  TensorId transpose(TensorId x, const std::vector<int>& order) {
    Shape out;
    for (const int axis : order) out.push_back(get_shape(x)[axis]);
    return graph_.map({.shape = out}, [&](const Coordinates& at) {
      Coordinates from = at;
      for (size_t i = 0; i < order.size(); ++i) from[order[i]] = at[i];
      return graph_.read(x, from);
    });
  }

  TensorId normalize(TensorId x) {
    const int last = static_cast<int>(get_shape(x).size()) - 1;
    const TensorId mean = reduce(x, ReduceOp::kSum, {last});
    const TensorId squares = add_binary_map(x, mean, [](const Expr& a, const Expr& b) { return (a - b) * (a - b); });
    const TensorId variance = reduce(squares, ReduceOp::kSum, {last});
    return add_binary_map(add_binary_map(x, mean, std::minus()), variance,
                          [](const Expr& a, const Expr& b) { return a * call(Op::kRsqrt, b + 1e-3F); });
  }

  TensorId add_softmax(TensorId x) {
    const int last = static_cast<int>(get_shape(x).size()) - 1;
    const TensorId exponentials = add_binary_map(x, reduce(x, ReduceOp::kMax, {last}),
                                                 [](const Expr& a, const Expr& b) { return call(Op::kExp, a - b); });
    const auto count = static_cast<float>(get_shape(x).back());
    return add_binary_map(exponentials, reduce(exponentials, ReduceOp::kSum, {last}),
                          [&](const Expr& a, const Expr& b) { return a * call(Op::kReciprocal, b * count); });
  }

  void build_separable() {
    TensorId x = activate(add_conv(add_image_input(), choose_channels(), 3));
    for (int block = 0; block < 2; ++block) {
      const int64_t stride = choose({1, 2});
      const int64_t outputs = get_shape(x)[3] + choose({0, 4});
      const TensorId y = add_conv(add_conv(x, 0, choose({3, 5}), stride), outputs, 1);
      Shape pooled = get_shape(y);
      pooled[3] = get_shape(x)[3];
      const TensorId pool = graph_.reduce({.shape = pooled}, ReduceOp::kMax, {stride, stride},
                                          [&](const Coordinates& at, const Coordinates& reduction_index) {
                                            return graph_.read(x, {at[0], at[1] * stride + reduction_index[0],
                                                                   at[2] * stride + reduction_index[1], at[3]});
                                          });
      x = activate(
          add(graph_.map({.shape = get_shape(y)}, [&](const Coordinates& at) { return graph_.read(pool, at); }), y));
    }
    graph_.outputs = {x};
  }

  void build_inverted_bottleneck(bool has_squeeze_excite) {
    const TensorId x = add_conv(add_image_input(), choose_channels(), 1);
    const int64_t stride = choose({1, 1, 2});
    const TensorId expanded = activate(add_conv(x, choose({16, 36, 48, 72}), 1));
    const int64_t window = choose({3, 5});
    TensorId y = activate(add_conv(expanded, 0, window, stride, stride == 1 ? choose({1, 1, 2}) : 1));
    if (has_squeeze_excite) {
      const TensorId squeezed = activate(add_conv(reduce(y, ReduceOp::kSum, {1, 2}), choose({4, 6, 24}), 1));
      y = add_binary_map(y, add_sigmoid(add_conv(squeezed, get_shape(y)[3], 1)), std::multiplies());
    }
    y = add_conv(y, get_shape(x)[3], 1);
    graph_.outputs = {add_conv(stride == 1 ? add(x, y) : y, choose_channels(), 1)};
  }

  void build_residual() {
    const TensorId source = add_image_input();
    Shape padded = get_shape(source);
    padded[1] += 3;
    padded[2] += 2;
    const TensorId pad = graph_.map({.shape = padded}, [&](const Coordinates& at) {
      return graph_.read(source, {at[0], at[1] - 2, at[2] - 1, at[3]});
    });
    const TensorId x = activate(add_conv(pad, choose({16, 32, 64}), choose({2, 3, 7}), 2));
    const int64_t stride = choose({1, 2});
    const TensorId reduced = activate(add_conv(x, choose({16, 32, 20}), 1, stride));
    const TensorId y = add_conv(activate(add_conv(reduced, choose({16, 32, 64}), 3)), 48, 1);
    graph_.outputs = {add_dense(reduce(activate(add(add_conv(x, 48, 1, stride), y)), ReduceOp::kSum, {1, 2}), 10)};
  }

  /// Has enough weights to be pipelined, and enough rows for wgmma.
  void build_wide() {
    const int64_t height = choose({9, 17});
    const TensorId source = add_image_input({1, height, 16, choose({3, 6})});
    const TensorId x = activate(add_conv(source, choose({96, 104}), choose({3, 4}), 2));
    const TensorId y = activate(add_conv(x, choose({64, 72}), 3));
    graph_.outputs = {add(x, add_conv(y, get_shape(x)[3], 1))};
  }

  /// Grouped convolutions, in fp32 and int8. The fp32 result is then split in two by channel and concatenated.
  void build_grouped() {
    const auto add_bottleneck = [&](TensorId x) {
      const int64_t group = choose({2, 4, 8, 12, 16, 32});
      x = add_conv(x, group == 32 ? 64 : choose({48, 96}), 1);
      const int64_t window = choose({1, 3, 3});
      return add_conv(add_conv(x, 0, window, choose({1, 2}), 1, group), 32, 1);
    };
    const TensorId bytes = add_bottleneck(add_input({kI8, {1, 6, 7, 16}, -3}, 100));
    const TensorId x = add_bottleneck(add_image_input());
    const auto slice_half = [&](int first) {
      Shape out = get_shape(x);
      out[3] /= 2;
      return graph_.map({.shape = out},
                        [&](const Coordinates& at) { return graph_.read(x, {at[0], at[1], at[2], at[3] + first}); });
    };
    const TensorId low = slice_half(0);
    const TensorId high = slice_half(16);
    const TensorId concatenated = graph_.concat({low, high, add(high, add_conv(high, 16, 3))}, 3);
    graph_.outputs = {bytes, add_conv(concatenated, 8, 1), graph_.concat({high, low}, 3)};
  }

  void build_attention() {
    const int64_t tokens = choose({5, 16, 37});
    const int64_t heads = choose({1, 2, 3});
    const int64_t head_size = choose({6, 16, 32});
    const TensorId x = normalize(add_input({.shape = {1, tokens, heads * head_size}}));
    const auto project = [&](const std::vector<int>& order) {
      return transpose(graph_.reshape(add_dense(x, heads * head_size), {1, tokens, heads, head_size}), order);
    };
    const TensorId queries = project({0, 2, 1, 3});
    const TensorId keys = project({0, 2, 1, 3});
    const TensorId values = project({0, 2, 3, 1});
    const TensorId scores = graph_.contract({.shape = {1, heads, tokens, tokens}}, {queries, keys},
                                            [](const Coordinates&, const Expr& sum) { return sum * 0.25F; });
    const TensorId attention_output =
        graph_.contract({.shape = {1, heads, tokens, head_size}}, {add_softmax(scores), values});
    const TensorId concatenated = graph_.reshape(transpose(attention_output, {0, 2, 1, 3}), get_shape(x));
    const TensorId y = normalize(add(x, add_dense(concatenated, heads * head_size)));
    graph_.outputs = {add(y, add_dense(activate(add_dense(y, 64)), heads * head_size))};
  }

  /// With a mask, and with queries and keys from two sequences.
  void build_long_attention() {
    const int64_t batch = choose({1, 2});
    const int64_t heads = choose({1, 2});
    const int64_t head_size = choose({6, 16, 40});
    const int64_t width = choose({1, 8, 12, 24});
    const TensorId x = add_input({.shape = {batch, choose({1, 9, 48, 70}), 8}});
    const TensorId y = add_input({.shape = {batch, choose({23, 64, 150}), 8}});
    const auto project = [&](TensorId from, int64_t channels, const std::vector<int>& order) {
      return transpose(graph_.reshape(add_dense(from, heads * channels), {batch, get_shape(from)[1], heads, channels}),
                       order);
    };
    const TensorId queries = project(x, head_size, {0, 2, 1, 3});
    const TensorId keys = project(y, head_size, {0, 2, 1, 3});
    const TensorId values = choose({0, 1}) == 0 ? project(y, width, {0, 2, 3, 1})
                                                : add_input({.shape = {batch, 1, width, get_shape(y)[1]}});
    const TensorId scores =
        graph_.contract({.shape = {batch, heads, get_shape(x)[1], get_shape(y)[1]}}, {queries, keys});
    const TensorId mask = add_input({.shape = {batch, 1, choose({1, get_shape(x)[1]}), get_shape(y)[1]}}, 3);
    const TensorId attention_output =
        graph_.contract({.shape = {batch, heads, get_shape(x)[1], width}}, {add_softmax(add(scores, mask)), values});
    const TensorId concatenated =
        graph_.reshape(transpose(attention_output, {0, 2, 1, 3}), {batch, get_shape(x)[1], heads * width});
    graph_.outputs = {add_dense(choose({0, 1}) == 0 ? concatenated : attention_output, 8)};
  }

  void build_detection_heads() {
    const TensorId x = activate(add_conv(add_image_input(), choose_channels(), 3));
    const TensorId y = activate(add_conv(x, choose_channels(), 3, 2));
    const auto add_box_head = [&](TensorId features, int64_t anchors) {
      const TensorId head = add_conv(features, anchors * 3, 1);
      return graph_.reshape(head, {get_shape(head)[0], get_shape(head)[1] * get_shape(head)[2] * anchors, 3});
    };
    const TensorId fine_boxes = add_box_head(x, 2);
    const TensorId coarse_boxes = add_sigmoid(add_box_head(y, 6));
    const TensorId concatenated = graph_.concat({x, add_conv(x, choose_channels(), 3)}, 3);
    graph_.outputs = {graph_.concat({fine_boxes, coarse_boxes}, 1), add_conv(concatenated, 5, 1), y, y,
                      graph_.inputs[0]};
  }

  void build_quantized() {
    const int64_t height = choose({4, 9});
    const int64_t width = choose({7, 16});
    TensorId x = add_input({kI8, {1, height, width, choose_channels()}, -3}, 100);
    x = add_conv(x, choose({16, 24, 32}), 3, choose({1, 2}));
    x = add_conv(add_conv(add_conv(x, 48, 1), 0, 3), choose_channels(), 1);
    graph_.outputs = {x};
  }

  void build_reductions() {
    const int64_t height = choose({18, 21, 32});
    const int64_t width = choose({17, 28});
    const TensorId x = activate(add_conv(add_image_input({1, height, width, 3}), choose({8, 13}), 1));
    const TensorId row = add_input({.shape = {choose({1, 3}), choose({31, 1000, 20011})}});
    graph_.outputs = {add_binary_map(x, reduce(x, ReduceOp::kSum, {1, 2}), std::multiplies()),
                      reduce(x, ReduceOp::kMin, {0, 1, 2, 3}), reduce(x, ReduceOp::kMax, {1}), add_softmax(row),
                      add_dense(normalize(row), 3)};
  }

  std::mt19937 random_;
  Graph graph_;
  std::vector<Bytes> inputs_;
};

}  // namespace

Network make_random_network(Architecture architecture, unsigned seed) { return Builder(seed).build(architecture); }

}  // namespace tflare

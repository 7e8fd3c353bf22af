// The graph IR: a model as single-assignment tensors of any rank with static shapes. Independent of devices and of
// TFLite.
//
// Every node is a map or a reduction over an Expr. A node may also carry a Form, an equivalent structured description
// that a kernel family can implement faster; the Expr remains as the fallback and the test oracle.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "expr/expr.h"
#include "graph/contents.h"

namespace tflare {

using TensorId = int;

constexpr int kMaxRank = 16;
/// Offsets within a tensor are 32-bit.
constexpr int64_t kMaxTensorBytes = (int64_t{1} << 31) - (1 << 20);
/// The limit for one node, summed over its output elements. It equals a matmul with M = N = K = 16,384.
constexpr int64_t kMaxTerms = int64_t{1} << 42;

struct TensorType {
  DataType element = DataType::kF32;
  Shape shape = {};
  /// The zero point: the stored value that represents zero in a quantized tensor. Out-of-bounds reads return it.
  int32_t zero = 0;
};

struct TensorInfo : TensorType {
  /// Dense and row-major. Set only for constants.
  std::optional<Contents> data = {};
  /// Set on a kF16 tensor that is fp32 in the model and may exceed the fp16 range. Kernels check what they store.
  bool checks_overflow = false;
};

enum class ReduceOp : uint8_t { kSum, kProduct, kMin, kMax };
Expr combine(ReduceOp op, const Expr& a, const Expr& b);
Expr get_reduction_identity(ReduceOp op, DataType type);

// Variable ids in a node's expressions: first the output axes, then the reduction axes, then the reduction's result.
constexpr int kFirstReductionAxis = kMaxRank;
constexpr int kReducedVariable = 2 * kMaxRank;
/// Returns one index variable for each axis of `shape`, with consecutive ids from `first_id`.
Coordinates make_axis_variables(const Shape& shape, int first_id = 0);

struct Reduction {
  ReduceOp op = ReduceOp::kSum;
  Shape extents = {};
  Expr term = {};
};

/// The stride, dilation and padding of a convolution window along one spatial axis.
struct WindowDimension {
  int64_t stride = 1;
  int64_t dilation = 1;
  /// The padding before the first input element.
  int64_t pad = 0;
};

/// A matmul or convolution, which contracts the last axis of both operands. It accumulates in kI32 if both operands are
/// integers, and otherwise in kF32.
///
/// With `window_dimensions`, it is a convolution of input [batch, spatial..., channels] and weights [n, window...,
/// channels / groups]. Without, it is a matmul of input [batch..., m, k] and weights [n, k] or [batch..., n, k], where
/// a batch extent of 1 in the weights broadcasts. The weights need not be constant.
struct Contraction {
  TensorId input = 0;
  TensorId weights = 0;
  std::vector<WindowDimension> window_dimensions = {};
  int64_t groups = 1;
  /// Float operands are multiplied at fp32 accuracy, also in fp16 mode.
  bool requires_fp32 = false;
};

struct Reshape {
  TensorId input = 0;
};

struct Concat {
  std::vector<TensorId> inputs;
  int axis = 0;
};

using Form = std::variant<std::monostate, Contraction, Reshape, Concat>;

struct Node {
  TensorId output = 0;
  /// The output element at `make_axis_variables(shape)`. Variable kReducedVariable is the result of `reduction`.
  Expr value = {};
  std::optional<Reduction> reduction = {};
  Form form = {};
  /// The model ops that this node implements, as indices into Graph::origins.
  std::vector<int> origins = {};

  /// Returns the distinct tensors that the node reads.
  std::vector<TensorId> inputs() const;
  /// Applies `rewriter` to the value and to the reduction's term.
  void rewrite(const std::function<Expr(const Expr&)>& rewriter);
};

/// The value of an Assertion's tensor when the assertion holds; the identity of ReduceOp::kMax.
constexpr int32_t kAssertionHolds = INT32_MIN;

/// A condition on run-time data. If it fails, the run completes without invalid memory accesses and then reports it.
struct Assertion {
  /// A kI32 scalar: kAssertionHolds, or an offending value.
  TensorId tensor = 0;
  /// As in Node.
  std::vector<int> origins = {};
  /// For the error message, as in "indices must be in [0, 3)".
  std::string requirement = {};
  /// Its index in Graph::status. Assertions that differ only in `tensor` share one.
  int status_word = -1;
};

/// Returns the number of reduction terms over all output elements, or for a map the element count. At most 2^62.
int64_t count_terms(const Node& node, const Shape& output);

/// The builder methods return the tensor that they define. A node that reads only constants is constant-folded, unless
/// its output is far larger than its inputs or too expensive to compute. The builders throw kUnsupported if a limit
/// above is exceeded.
class Graph {
 public:
  using ElementFunction = std::function<Expr(const Coordinates& coordinates)>;
  using TermFunction = std::function<Expr(const Coordinates& coordinates, const Coordinates& reduction_coordinates)>;
  using Epilogue = std::function<Expr(const Coordinates& coordinates, const Expr& reduced)>;

  std::vector<TensorInfo> tensors;
  /// In topological order.
  std::vector<Node> nodes;
  std::vector<TensorId> inputs;
  /// May include inputs, constants and duplicates.
  std::vector<TensorId> outputs;
  std::vector<Assertion> assertions;
  /// The status buffer (see kOverflowStatusWord), or -1. Added by `add_status_tensor`; no node defines it.
  TensorId status = -1;
  /// Human-readable op names, such as "12 CONV_2D".
  std::vector<std::string> origins;
  /// The number of terms that constant folding has evaluated.
  int64_t folded_terms = 0;

  const TensorInfo& operator[](TensorId id) const { return tensors[id]; }

  /// Attributes the nodes that are built from now on to the op `name`.
  void begin_origin(std::string name) { origins.push_back(std::move(name)); }
  TensorId input(TensorType type);
  TensorId constant(TensorType type, Contents data);

  /// Returns an element in its arithmetic type. Coordinates are kI32 and may depend on data. An out-of-bounds read
  /// returns the tensor's zero point and accesses no memory.
  Expr read(TensorId id, Coordinates coordinates) const;

  /// `element` must return the arithmetic type of `type`. Narrower integers wrap when they are stored.
  TensorId map(TensorType type, const ElementFunction& element);
  /// Each element is `epilogue(coordinates, reduced)`, or `reduced` without an epilogue, where `reduced` combines
  /// `term` over `extents` in any order.
  TensorId reduce(TensorType type, ReduceOp op, const Shape& extents, const TermFunction& term,
                  const Epilogue& epilogue = {});
  TensorId contract(TensorType type, const Contraction& contraction, const Epilogue& epilogue = {});
  TensorId reshape(TensorId input, const Shape& shape);
  /// All `sources` must have the same element type and zero point.
  TensorId concat(const std::vector<TensorId>& sources, int axis);

  /// Adds an Assertion that `is_valid` holds at all coordinates of `shape`. `value` is the kI32 to report on failure.
  void add_assertion(const Shape& shape, const ElementFunction& is_valid, const ElementFunction& value,
                     std::string requirement);

  /// Returns all tensors that a run must compute: the outputs, then the assertions' tensors.
  std::vector<TensorId> get_results() const;

  /// Returns the generic reduction that is equivalent to `contraction`, for an output of `shape`.
  Reduction decompose(const Contraction& contraction, const Shape& shape) const;

  /// Adds a tensor without a producer. For passes, which add the producing node themselves.
  TensorId add_tensor(TensorInfo info);

 private:
  TensorId add_node(TensorType type, Node node);
  /// Evaluates `node` into its output's data if that is possible and within budget. Returns whether it did.
  bool try_constant_fold(const Node& node);
};

std::string to_string(const Graph& graph);

}  // namespace tflare

// Ops that slice and concatenate tensors.
//
// A loop fills an array by slicing it at the counter and concatenating the slices around a new row. Within an unrolled
// loop, nested concatenations are flattened and slices read their inputs directly, so only the last iteration's
// concatenation is computed.
#include "tflite/ops/slicing.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/assertions.h"

namespace tflare::tflite {
namespace {

/// A loop that concatenates a tensor with itself would double the input count in each iteration.
constexpr size_t kMaxFlattenedInputs = 4096;

/// The concatenation along `axis` that computes `x`, if one does.
const Concat* find_defining_concat(const Value& x, int axis) {
  const std::vector<Node>& nodes = x.graph->nodes;
  const auto node =
      std::partition_point(nodes.begin(), nodes.end(), [&](const Node& candidate) { return candidate.output < x.id; });
  const Concat* concat = node != nodes.end() && node->output == x.id ? std::get_if<Concat>(&node->form) : nullptr;
  return concat && concat->axis == axis ? concat : nullptr;
}

Value slice_axis(OpContext& c, const Value& x, int axis, int64_t begin, int64_t size) {
  if (size == x.shape[axis]) return x;
  const Concat* concat = c.lowering.unroll_depth > 0 && size > 0 ? find_defining_concat(x, axis) : nullptr;
  if (!concat) {
    return x.view(replace_at(x.shape, axis, size),
                  [&](const Coordinates& at) { return replace_at(at, axis, at[axis] + begin); });
  }
  std::vector<TensorId> slice_ids;
  int64_t start = 0;
  for (const TensorId id : std::vector(concat->inputs)) {
    const int64_t extent = c.graph[id].shape[axis];
    const int64_t first = std::max<int64_t>(begin - start, 0);
    const int64_t last = std::min(begin + size - start, extent);
    if (first < last)
      slice_ids.push_back(last - first == extent ? id : slice_axis(c, {c.graph, id, x}, axis, first, last - first).id);
    start += extent;
  }
  return {c.graph, c.graph.concat(slice_ids, axis), x};
}

/// The one axis along which `inner` is shorter than `outer`, if there is just one.
std::optional<int> find_only_shorter_axis(const Shape& inner, const Shape& outer) {
  const auto axis = std::mismatch(inner.begin(), inner.end(), outer.begin()).first - inner.begin();
  if (axis == std::ssize(inner) || erase_at(inner, axis) != erase_at(outer, axis)) return std::nullopt;
  return static_cast<int>(axis);
}

void lower_concatenation(OpContext& c) {
  const std::vector<Value> inputs = c.inputs();
  require(c.fused_activation() == Activation::kNone, "fused_activation_function is {}; expected NONE (0)",
          static_cast<int>(c.fused_activation()));
  if (inputs[0].rank() > 0)
    return c.set_output(
        concatenate(c, inputs, resolve_axis(c.options<ConcatenationOptions>().axis, inputs[0].rank()), c.output()));
  std::vector<Value> vectors;
  vectors.reserve(inputs.size());
  for (const Value& scalar : inputs) vectors.push_back(scalar.reshape({1}));
  c.set_output(concatenate(c, vectors, 0, c.output()));
}

void lower_pack(OpContext& c) {
  std::vector<Value> inputs = c.inputs();
  const int axis = resolve_axis(c.options<PackOptions>().axis, inputs[0].rank() + 1);
  const Shape shape = inputs[0].shape;
  for (Value& input : inputs) {
    require_shape(input, shape, "an input");
    input = input.reshape(insert_at(shape, axis, 1));
  }
  c.set_output(concatenate(c, inputs, axis, c.output()));
}

void lower_unpack(OpContext& c) {
  const Value x = c.input(0);
  const int axis = resolve_axis(c.options<UnpackOptions>().axis, x.rank());
  require(x.shape[axis] == c.output_count(), "output_count is {}; expected the extent of axis {} of {}",
          c.output_count(), axis, x.shape);
  for (int i = 0; i < c.output_count(); ++i) {
    c.set_output(i, x.view(erase_at(x.shape, axis), [&](const Coordinates& at) { return insert_at(at, axis, i); }));
  }
}

void split_into(OpContext& c, const Value& x, int axis, const Shape& sizes) {
  require(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}) == x.shape[axis] &&
              std::all_of(sizes.begin(), sizes.end(), [](int64_t size) { return size >= 0; }),
          "the split sizes are {}; expected values of at least 0 that sum to {}, the extent of axis {}", sizes,
          x.shape[axis], axis);
  int64_t begin = 0;
  for (int i = 0; i < c.output_count(); begin += sizes[i++]) c.set_output(i, slice_axis(c, x, axis, begin, sizes[i]));
}

void lower_split(OpContext& c) {
  const Value x = c.input(1);
  const int axis = resolve_axis(c.integer(0), x.rank());
  split_into(c, x, axis, Shape(c.output_count(), x.shape[axis] / std::max(c.output_count(), 1)));
}

void lower_split_v(OpContext& c) {
  const Value x = c.input(0);
  const int axis = resolve_axis(c.integer(2), x.rank());
  Shape sizes = c.integers(1, c.output_count());
  if (const auto inferred_size = std::find(sizes.begin(), sizes.end(), -1); inferred_size != sizes.end()) {
    *inferred_size = x.shape[axis] - std::accumulate(sizes.begin(), sizes.end(), int64_t{1});
  }
  split_into(c, x, axis, sizes);
}

void lower_slice(OpContext& c) {
  const Value x = c.input(0);
  const Value begin = c.input(1).reshape({x.rank()});
  Shape shape = c.integers(2, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t first = begin.data() || shape[axis] == -1 ? c.integers(1)[axis] : 0;
    if (shape[axis] == -1) shape[axis] = x.shape[axis] - first;
    require(first >= 0 && shape[axis] >= 0 && first + shape[axis] <= x.shape[axis],
            "begin[{0}]={1} and size[{0}]={2}; expected a range within [0, {3}]", axis, first, shape[axis],
            x.shape[axis]);
  }
  if (!begin.data()) {
    Shape begin_counts;
    for (int axis = 0; axis < x.rank(); ++axis) begin_counts.push_back(x.shape[axis] - shape[axis] + 1);
    assert_coordinates(c, begin, begin_counts, "begin");
  }
  if (const auto axis = find_only_shorter_axis(shape, x.shape); axis && begin.data()) {
    return c.set_output(slice_axis(c, x, *axis, c.integers(1)[*axis], shape[*axis]));
  }
  c.set_output(shape == x.shape ? x : x.view(shape, [&](Coordinates at) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis] < x.shape[axis]) at[axis] = at[axis] + begin.index({axis});
    }
    return at;
  }));
}

/// Python's slicing: each entry of the three vectors is a range, an index, a new axis or an ellipsis.
class StridedSlice {
 public:
  explicit StridedSlice(OpContext& c)
      : c_(c),
        options_(c.options<StridedSliceOptions>()),
        x_(c.input(0)),
        begin_(c.input(1, 1)),
        strides_(c.integers(3, begin_.count())) {
    const int entry_count = static_cast<int>(strides_.size());
    constexpr int kMaskBits = 32;
    require(entry_count <= kMaskBits, "begin has {} entries; expected at most {}", entry_count, kMaskBits);
    int explicit_axis_count = 0;
    for (int entry = 0; entry < entry_count; ++entry) {
      explicit_axis_count +=
          is_bit_set(options_.ellipsis_mask, entry) || is_bit_set(options_.new_axis_mask, entry) ? 0 : 1;
    }
    require(explicit_axis_count <= x_.rank(), "begin indexes {} axes; expected at most the rank of {}",
            explicit_axis_count, x_.shape);
    int implicit_axis_count = x_.rank() - explicit_axis_count;
    for (int entry = 0; entry < entry_count; ++entry) {
      if (is_bit_set(options_.ellipsis_mask, entry)) {
        add_full_axes(std::exchange(implicit_axis_count, 0));
      } else if (is_bit_set(options_.new_axis_mask, entry)) {
        shape_.push_back(1);
      } else if (is_bit_set(options_.shrink_axis_mask, entry)) {
        add_index(entry);
      } else {
        add_range(entry);
      }
    }
    add_full_axes(implicit_axis_count);
  }

  Value build() const {
    const bool is_forward =
        std::all_of(mappings_.begin(), mappings_.end(), [](const AxisMapping& mapping) { return mapping.stride >= 0; });
    if (is_forward && begin_.data() && count_elements(shape_) == x_.count()) return x_.reshape(shape_);
    return x_.view(shape_, [&](const Coordinates& at) {
      Coordinates source;
      for (const AxisMapping& mapping : mappings_)
        source.push_back(mapping.stride == 0 ? mapping.first : mapping.first + at[mapping.axis] * mapping.stride);
      return source;
    });
  }

 private:
  /// An input axis is read at `first`, plus `stride` times output axis `axis`.
  struct AxisMapping {
    Expr first;
    int64_t stride = 0;
    size_t axis = 0;
  };

  static bool is_bit_set(int32_t mask, int entry) { return (static_cast<uint32_t>(mask) >> entry & 1) != 0; }
  int64_t get_current_extent() const { return x_.shape[mappings_.size()]; }
  void add_axis(int64_t first, int64_t stride, int64_t count) {
    mappings_.push_back({first, stride, shape_.size()});
    shape_.push_back(count);
  }
  void add_full_axes(int count) {
    for (int i = 0; i < count; ++i) add_axis(0, 1, get_current_extent());
  }

  void add_index(int entry) {
    const Expr signed_index = is_bit_set(options_.begin_mask, entry) ? 0 : begin_.index({entry});
    const Expr index = select(signed_index < 0, signed_index + get_current_extent(), signed_index);
    require(!within(index, get_current_extent()).is(0), "begin[{0}] is out of range; expected a value in [-{1}, {1})",
            entry, get_current_extent());
    assert_elements(
        c_, begin_, format("begin[{0}] must be in [-{1}, {1})", entry, get_current_extent()),
        [&](const Expr&, const Coordinates& at) { return ~equal(at[0], entry) | within(index, get_current_extent()); });
    mappings_.push_back({index});
  }

  void add_range(int entry) {
    const int64_t stride = strides_[entry];
    require(stride != 0, "strides[{}] is 0; expected a nonzero value", entry);
    const int64_t low = stride > 0 ? 0 : -1;
    const int64_t high = low + get_current_extent();
    const auto resolve = [&](int64_t index) {
      return std::clamp(index < 0 ? index + get_current_extent() : index, low, high);
    };
    const int64_t first =
        is_bit_set(options_.begin_mask, entry) ? (stride > 0 ? low : high) : resolve(c_.integers(1)[entry]);
    int64_t last = stride > 0 ? high : low;
    if (!is_bit_set(options_.end_mask, entry)) {
      const int64_t end = c_.integers(2, begin_.count())[entry];
      last = options_.offset ? std::clamp(first + end, low, high) : resolve(end);
    }
    add_axis(first, stride, std::max<int64_t>(ceil_div(last - first, stride), 0));
  }

  OpContext& c_;
  const StridedSliceOptions& options_;
  Value x_;
  Value begin_;
  Shape strides_;
  Shape shape_;
  std::vector<AxisMapping> mappings_;
};

void lower_dynamic_update_slice(OpContext& c) {
  const Value x = c.input(0);
  const Value update = reinterpret(c.input(1, x.rank()), x);
  const Value starts = c.input(2).reshape({x.rank()});
  Coordinates first;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(update.shape[axis] <= x.shape[axis], "update has shape {}; expected extents of at most {}", update.shape,
            x.shape);
    first.push_back(clamp(starts.index({axis}), 0, x.shape[axis] - update.shape[axis]));
  }
  if (const auto axis = find_only_shorter_axis(update.shape, x.shape);
      axis && starts.data() && c.lowering.unroll_depth > 0) {
    const int64_t begin = first[*axis].value();
    const int64_t end = begin + update.shape[*axis];
    return c.set_output(
        concatenate(c, {slice_axis(c, x, *axis, 0, begin), update, slice_axis(c, x, *axis, end, x.shape[*axis] - end)},
                    *axis, c.output()));
  }
  c.set_output(x.map(x.shape, [&](const Coordinates& at) {
    Coordinates inner = at;
    for (int axis = 0; axis < x.rank(); ++axis) inner[axis] = at[axis] - first[axis];
    return select(within(inner, update.shape), update.stored(inner), x.stored(at));
  }));
}

}  // namespace

Value concatenate(OpContext& c, const std::vector<Value>& inputs, int axis, const Encoding& encoding) {
  std::vector<TensorId> ids;
  for (const Value& input : inputs) {
    require(input.rank() == inputs[0].rank() && erase_at(input.shape, axis) == erase_at(inputs[0].shape, axis),
            "the inputs have the shapes {} and {}; expected them to differ only along axis {}", inputs[0].shape,
            input.shape, axis);
    Encoding stored_encoding = encoding;
    stored_encoding.element = encoding.tensor({}).element;
    require(input.type == encoding.type, "an input has type {}; expected the output's type {}", input.type,
            encoding.type);
    const Value converted = convert(
        input.is_quantized() && encoding.is_quantized() ? input : reinterpret(input, encoding), stored_encoding);
    const Concat* concat = c.lowering.unroll_depth > 0 ? find_defining_concat(converted, axis) : nullptr;
    const bool can_flatten = concat && ids.size() + concat->inputs.size() <= kMaxFlattenedInputs;
    ids.append_range(can_flatten ? concat->inputs : std::vector{converted.id});
  }
  return {c.graph, c.graph.concat(ids, axis), encoding};
}

OpRows get_slicing_ops() {
  using enum Builtin;
  return {
      {CONCATENATION, lower_concatenation},
      {PACK, lower_pack},
      {UNPACK, lower_unpack},
      {SPLIT, lower_split},
      {SPLIT_V, lower_split_v},
      {SLICE, lower_slice, "`begin` may depend on data, unless a `size` is -1."},
      {STRIDED_SLICE, [](OpContext& c) { c.set_output(StridedSlice(c).build()); },
       "All masks are supported. An index in `shrink_axis_mask` may depend on data."},
      {DYNAMIC_UPDATE_SLICE, lower_dynamic_update_slice},
  };
}

}  // namespace tflare::tflite

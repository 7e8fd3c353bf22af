// With zero points zx and zw, and padding that reads as zx, a quantized contraction over k terms is
//
//   Σ (x - zx)(w - zw)  =  Σ x·w  -  zx · Σ (w - zw)  -  zw · Σ x
//
// The first sum is the contraction of the stored integers. The second is folded into the bias. The third, a sum over
// each window, is needed only by weights with a zero point, which legacy uint8 models have.
#include "tflite/ops/linear.h"

#include <algorithm>

#include "expr/floats.h"
#include "tflite/ops/fixed_point.h"
#include "tflite/ops/window.h"
#include "tflite/reader/require.h"

namespace tflare::tflite {
namespace {

using enum DataType;

class LinearBuilder {
 public:
  LinearBuilder(Linear linear, Shape shape)
      : linear_(std::move(linear)),
        graph_(*x().graph),
        shape_(std::move(shape)),
        reduction_shape_(slice(w().shape, w().shape.size() - linear_.window_dimensions.size() - 1)),
        row_shape_(slice(w().shape, 0, w().shape.size() - reduction_shape_.size())) {}

  Value build(const Encoding& encoding, const Graph::Epilogue& epilogue) {
    validate(encoding);
    const TensorType type = encoding.tensor(shape_);
    if (is_int16(x()) && is_int16(encoding) && has_row_scales() && !has_weight_zero_points() && !has_float_bias()) {
      return {graph_, contract_int16(type, encoding.scale, epilogue), encoding};
    }
    if (!has_row_scales() || may_overflow())
      return {graph_, contract_decoded(type, encoding.step(), epilogue), encoding};
    const bool is_depthwise = reduction_shape_.back() == 1 && !linear_.window_dimensions.empty();
    // With floats, subtracting the zero-point term from the sum would convert an infinity to NaN.
    if (w().data() && w().zero_point != 0 && (is_depthwise || x().is_float())) center_weights();
    return {graph_, contract_stored(type, encoding, epilogue), encoding};
  }

 private:
  /// Returns the multiplier of a row of weights.
  using RowMultipliers = std::function<FixedPoint(const Coordinates&)>;

  const Value& x() const { return linear_.input; }
  const Value& w() const { return linear_.weights; }
  Contraction make_contraction() const { return {x().id, w().id, linear_.window_dimensions, linear_.groups}; }
  bool has_weight_zero_points() const { return w().zero_point != 0 || (w().groups && w().groups->zero_points); }
  bool has_float_bias() const { return linear_.bias && linear_.bias->is_float(); }

  void validate(const Encoding& encoding) const {
    require(x().is_real() && (w().is_real() || w().groups) && encoding.is_real(),
            "the input, weights and output have the types {}, {} and {}; expected float or quantized tensors", x().type,
            w().type, encoding.type);
    require(x().is_float() || !w().is_float(),
            "weights has type {}; expected quantized weights for a quantized {} input", w().type, x().type);
    require_supported(!x().is_float() || w().type != ElementType::kUint8 || w().dequantized,
                      "weights has type uint8 with a {} input, which is an obsolete format; convert the model again",
                      x().type);
    if (const auto& bias = linear_.bias) {
      require(bias->rank() == 1 && bias->count() > 0 && shape_.back() % bias->count() == 0,
              "bias has shape {}; expected rank 1 and a length that divides output_channels={}", bias->shape,
              shape_.back());
      require(x().is_float() ? bias->is_float() : bias->is_float() || get_bit_width(bias->element) >= 32,
              "bias has type {}; expected a float type, or with a quantized input an integer type of at least 32 bits",
              bias->type);
      require(bias->is_float() || has_row_scales(),
              "bias has type {}; expected a float type for blockwise quantized weights", bias->type);
    }
  }

  /// Whether each row of weights, one output channel, has one scale.
  bool has_row_scales() const {
    if (!w().groups) return true;
    const Shape& scales = graph_[w().groups->scales].shape;
    return count_elements(slice(scales, row_shape_.size())) == 1;
  }

  /// Whether a sum of 16-bit inputs could overflow 32 bits.
  bool may_overflow() const {
    if (x().is_float() || get_bit_width(x().element) + get_bit_width(w().element) <= 16) return false;
    constexpr int64_t kMaxWeightSum = (1 << 16) - 1;
    if (!w().data() || w().element != kI8 || x().zero_point != 0 || has_weight_zero_points()) return true;
    const std::vector<int32_t> sums = compute_row_sums([](int32_t weight) { return std::abs(weight); });
    return std::any_of(sums.begin(), sums.end(), [](int32_t sum) { return sum > kMaxWeightSum; });
  }

  /// For constant int8 weights.
  template <typename Term>
  std::vector<int32_t> compute_row_sums(const Term& term) const {
    std::vector<std::byte> scratch;
    const int64_t length = count_elements(reduction_shape_);
    std::vector<int32_t> sums(count_elements(row_shape_));
    for (int64_t row = 0; row < std::ssize(sums); ++row) {
      const auto* weights = reinterpret_cast<const int8_t*>(w().data()->get_range(row * length, length, scratch));
      int64_t sum = 0;
      for (int64_t i = 0; i < length; ++i) sum += term(weights[i]);
      sums[row] = static_cast<int32_t>(std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX));
    }
    return sums;
  }

  /// Subtracts the zero point from the weights, in int16. Depthwise weights are few and use no tensor core, so one more
  /// byte each is cheaper than a sum over each window.
  void center_weights() {
    const Value original = w();
    Encoding centered = original;
    centered.element = kI16;
    centered.zero_point = 0;
    const auto element = [&](const Coordinates& at) { return original.stored(at) - original.zero_point; };
    linear_.weights = {graph_, graph_.map(centered.tensor(original.shape), element), centered};
  }

  /// The row of weights that output `at` uses.
  Coordinates get_weight_row(const Coordinates& at) const {
    return broadcast_coordinates(concat(slice(at, 0, row_shape_.size() - 1), {at.back()}), row_shape_);
  }
  Expr read_row_parameter(TensorId parameters, const Coordinates& row) const {
    return graph_.read(parameters,
                       w().groups->get_group_coordinates(concat(row, Coordinates(reduction_shape_.size(), 0))));
  }
  Expr get_weight_scale(const Coordinates& row) const {
    return w().groups ? read_row_parameter(w().groups->scales, row) : w().step();
  }
  Expr get_weight_zero_point(const Coordinates& row) const {
    return w().groups && w().groups->zero_points ? read_row_parameter(*w().groups->zero_points, row) : w().zero_point;
  }
  Expr read_bias(const Expr& channel) const { return linear_.bias->stored({channel % linear_.bias->count()}); }

  /// Σ x over the window of each output, with one channel for each group.
  Value compute_window_sums() const {
    const Shape shape = replace_at(shape_, shape_.size() - 1, linear_.groups);
    return compute(graph_, shape, ReduceOp::kSum, reduction_shape_, [&](Coordinates at, const Coordinates& over) {
      at.back() = at.back() * reduction_shape_.back() + over.back();
      return x().stored(get_window_input_coordinates(linear_.window_dimensions, at, over));
    });
  }

  /// For each row, the bias if it is an int32, minus zx · Σ (w - zw).
  std::optional<Value> compute_integer_offsets() const {
    const bool has_bias = linear_.bias && linear_.bias->element == kI32;
    if (x().zero_point == 0 && !has_bias) return std::nullopt;
    Value sums;
    if (x().zero_point != 0 && w().data() && w().element == kI8) {
      sums = constant(graph_, row_shape_, compute_row_sums([](int32_t weight) { return weight; }));
    } else if (x().zero_point != 0) {
      sums = compute(graph_, row_shape_, ReduceOp::kSum, reduction_shape_,
                     [&](const Coordinates& row, const Coordinates& over) { return w().stored(concat(row, over)); });
    }
    return compute(graph_, row_shape_, [&](const Coordinates& row) {
      const Expr offset = has_bias ? read_bias(row.back()) : 0;
      if (x().zero_point == 0) return offset;
      return offset -
             (sums.stored(row) - get_weight_zero_point(row) * count_elements(reduction_shape_)) * x().zero_point;
    });
  }

  TensorId contract_stored(const TensorType& type, const Encoding& encoding, const Graph::Epilogue& epilogue) const {
    const float output_scale = encoding.step();
    const std::optional<Value> window_sums =
        has_weight_zero_points() ? std::optional(compute_window_sums()) : std::nullopt;
    const std::optional<Value> offsets = compute_integer_offsets();
    const auto get_row_scale = [&](const Coordinates& row) {
      return get_weight_scale(row) * x().step() / output_scale;
    };
    const bool is_fixed_point =
        uses_fixed_point(linear_.rounding, {x(), encoding}) && (!linear_.bias || linear_.bias->element == kI32);
    const RowMultipliers multipliers = is_fixed_point ? make_row_multipliers(output_scale) : nullptr;
    const std::optional<Value> row_scales =
        w().groups && !is_fixed_point ? std::optional(compute(graph_, row_shape_, get_row_scale)) : std::nullopt;

    return graph_.contract(type, make_contraction(), [&](const Coordinates& at, const Expr& reduced) {
      const Coordinates row = get_weight_row(at);
      Expr sum = offsets ? reduced + offsets->stored(row) : reduced;
      if (window_sums) {
        const Expr group = at.back() / std::max<int64_t>(shape_.back() / linear_.groups, 1);
        sum = sum -
              cast(sum.type(), get_weight_zero_point(row)) * window_sums->stored(replace_at(at, at.size() - 1, group));
      }
      if (is_fixed_point)
        return epilogue(at,
                        multipliers(row).multiply(sum, encoding.zero_point == get_full_range(encoding.element).low));
      sum = cast(kF32, sum);
      if (linear_.bias && linear_.bias->element == kI64) sum = sum + cast(kF32, read_bias(at.back()));
      sum = sum * (row_scales ? row_scales->stored(row) : get_row_scale(row));
      return epilogue(at, has_float_bias() ? sum + read_bias(at.back()) * (1 / output_scale) : sum);
    });
  }

  /// The input coordinates that term `over` of output `at` reads.
  Coordinates get_input_coordinates(const Coordinates& at, const Coordinates& over) const {
    const Expr first_channel =
        at.back() / std::max<int64_t>(shape_.back() / linear_.groups, 1) * reduction_shape_.back();
    return get_window_input_coordinates(linear_.window_dimensions,
                                        replace_at(at, at.size() - 1, first_channel + over.back()), over);
  }

  /// The multipliers that requantize each row's sum to `output_scale`.
  RowMultipliers make_row_multipliers(float output_scale) const {
    if (!w().groups) {
      // The CPU multiplies these scales as floats, in all but its signed convolutions.
      const bool multiplies_as_floats =
          linear_.rounding == Rounding::kFixed && (linear_.window_dimensions.empty() || x().shift != 0);
      const double accumulator_scale = multiplies_as_floats ? w().scale * x().scale : 1.0 * w().scale * x().scale;
      return [multiplier = FixedPoint::from_scale(accumulator_scale / output_scale)](const Coordinates&) {
        return multiplier;
      };
    }
    const Value scales = compute(graph_, row_shape_, [&](const Coordinates& row) { return get_weight_scale(row); });
    require_supported(scales.data().has_value(),
                      "weights has {} rows, which is too many to compute their multipliers at load", scales.count());
    std::vector<int32_t> mantissas;
    std::vector<int32_t> exponents;
    int32_t max_exponent = -31;
    for (int64_t row = 0; row < scales.count(); ++row) {
      const double scale = scalar_to_float(scales.data()->get_element(kF32, row));
      const FixedPoint multiplier = FixedPoint::from_scale(scale * x().scale / output_scale);
      mantissas.push_back(static_cast<int32_t>(multiplier.mantissa.value()));
      max_exponent = std::max(max_exponent, exponents.emplace_back(static_cast<int32_t>(multiplier.exponent.value())));
    }
    // Nearly always all multipliers are below 0.5, and the bound on the exponent then gives shorter code.
    return [max_exponent, mantissa = constant(graph_, row_shape_, mantissas),
            exponent = constant(graph_, row_shape_, exponents)](const Coordinates& row) {
      return FixedPoint{mantissa.stored(row), min(exponent.stored(row), max_exponent)};
    };
  }

  /// Uses the same integer arithmetic as the CPU.
  TensorId contract_int16(const TensorType& type, float output_scale, const Graph::Epilogue& epilogue) const {
    const RowMultipliers multipliers = make_row_multipliers(output_scale);
    const auto requantize = [&](const Coordinates& at, const Expr& reduced) {
      const FixedPoint multiplier = multipliers(get_weight_row(at));
      const Expr sum = cast(kI64, reduced) + cast(kI64, linear_.bias ? read_bias(at.back()) : 0);
      if (linear_.uses_full_precision_scale) return epilogue(at, multiplier.multiply_int64(sum));
      const bool is_int32_sum = linear_.has_int32_accumulator || (linear_.bias && linear_.bias->element == kI32);
      return epilogue(
          at, is_int32_sum ? multiplier.multiply(cast(kI32, sum)) : multiplier.round_to_15_bits().multiply_int64(sum));
    };
    if (!may_overflow()) return graph_.contract(type, make_contraction(), requantize);
    const auto term = [&](const Coordinates& at, const Coordinates& over) {
      return cast(kI64, x().stored(get_input_coordinates(at, over)) * w().stored(concat(get_weight_row(at), over)));
    };
    return graph_.reduce(type, ReduceOp::kSum, reduction_shape_, term, requantize);
  }

  /// The general form, as a plain reduction: a sum of floats, which decodes each weight as it reads it.
  TensorId contract_decoded(const TensorType& type, float output_scale, const Graph::Epilogue& epilogue) const {
    const auto term = [&](const Coordinates& at, const Coordinates& over) {
      return x().number(get_input_coordinates(at, over)) * w().number(concat(get_weight_row(at), over));
    };
    return graph_.reduce(type, ReduceOp::kSum, reduction_shape_, term, [&](const Coordinates& at, Expr sum) {
      if (linear_.bias) {
        const Expr accumulator_scale =
            linear_.bias->is_float() ? 1.0F : get_weight_scale(get_weight_row(at)) * x().step();
        sum = sum + cast(kF32, read_bias(at.back())) * accumulator_scale;
      }
      return epilogue(at, sum * (1 / output_scale));
    });
  }

  Linear linear_;
  Graph& graph_;
  Shape shape_;
  /// The weights' shape is `row_shape_`, followed by `reduction_shape_`.
  Shape reduction_shape_;
  Shape row_shape_;
};

}  // namespace

Value compute_linear(const Linear& linear, const Encoding& encoding, const Shape& shape,
                     const Graph::Epilogue& epilogue) {
  return LinearBuilder(linear, shape).build(encoding, epilogue);
}

Value compute_linear(const Linear& linear, const Encoding& encoding, const Shape& shape, Activation activation) {
  // No CPU kernel of a 3D convolution returns an infinity.
  const bool is_clamped = linear.window_dimensions.size() == 3 && encoding.is_float();
  return compute_linear(linear, encoding, shape, [&](const Coordinates&, const Expr& steps) {
    return encoding.encode_steps(is_clamped ? clamp_to_finite(steps) : steps, activation);
  });
}

}  // namespace tflare::tflite

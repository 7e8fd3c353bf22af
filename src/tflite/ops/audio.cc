// Fourier transforms, and the audio features that are computed from them.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "tflite/lowering/op_table.h"
#include "tflite/ops/complex.h"
#include "tflite/reader/flex_map.h"

namespace tflare::tflite {
namespace {

using enum DataType;

constexpr double kPi = std::numbers::pi;
constexpr int64_t kMaxTransformLength = 1 << 15;

/// A constant whose entries are computed in double precision.
Value make_table(Graph& graph, int64_t row_count, int64_t column_count,
                 const std::function<double(double, double)>& compute_entry) {
  constexpr int64_t kMaxEntries = 1 << 24;
  require_supported(row_count * column_count <= kMaxEntries,
                    "a coefficient table has shape [{}, {}]; expected at most {} entries", row_count, column_count,
                    kMaxEntries);
  std::vector<float> table;
  for (int64_t row = 0; row < row_count; ++row) {
    for (int64_t column = 0; column < column_count; ++column) {
      table.push_back(static_cast<float>(compute_entry(static_cast<double>(row), static_cast<double>(column))));
    }
  }
  return constant(graph, {row_count, column_count}, table);
}

/// e^(-2πi·j/n) for each j below n, as pairs of floats.
Value make_twiddle_factors(Graph& graph, int64_t n) {
  require_supported(n <= kMaxTransformLength, "the transform length is {}; expected at most {}", n,
                    kMaxTransformLength);
  return make_table(graph, n, 2, [&](double j, double imaginary) {
    const double angle = -2 * kPi * j / static_cast<double>(n);
    return imaginary == 0 ? std::cos(angle) : std::sin(angle);
  });
}

/// The DFT of each row, as [batch_shape..., length / 2 + 1, 2]. A row has `sample_count` samples and is zero-padded to
/// `length`. It is computed directly, as a sum over a table of twiddle factors.
Value compute_row_dft(Graph& graph, const Shape& batch_shape, int64_t sample_count, int64_t length,
                      const Graph::ElementFunction& sample) {
  const Value twiddle_factors = make_twiddle_factors(graph, length);
  return compute(graph, concat(batch_shape, {length / 2 + 1, 2}), ReduceOp::kSum, {sample_count},
                 [&](const Coordinates& at, const Coordinates& over) {
                   return sample(concat(slice(at, 0, batch_shape.size()), over)) *
                          twiddle_factors.number({at[batch_shape.size()] * over[0] % length, at.back()});
                 });
}

void lower_rfft2d(OpContext& c) {
  const Value x = c.input(0);
  const Shape fft_length = c.integers(1, 2);
  require(x.is_float() && x.rank() >= 2 && fft_length[0] > 0 && fft_length[1] > 0,
          "input 0 is {} {} and fft_length is {}; expected a float tensor of rank 2 or more, and positive lengths",
          x.type, x.shape, fft_length);
  const int row_axis = x.rank() - 2;
  const int64_t row_count = std::min(x.shape[row_axis], fft_length[0]);
  const Shape shape = concat(slice(x.shape, 0, row_axis), {fft_length[0], fft_length[1] / 2 + 1});

  const Value row_spectrum = compute_row_dft(c.graph, concat(slice(x.shape, 0, row_axis), {row_count}),
                                             std::min(x.shape.back(), fft_length[1]), fft_length[1],
                                             [&](const Coordinates& at) { return x.number(at); });
  Value spectrum = row_spectrum;
  if (fft_length[0] > 1) {
    const Value column_twiddle_factors = make_twiddle_factors(c.graph, fft_length[0]);
    // Complex multiplication: component p of the product sums component q of one factor times component p ^ q of the
    // other, and i·i is -1.
    spectrum = compute(
        c.graph, concat(shape, {2}), ReduceOp::kSum, {row_count, 2},
        [&](const Coordinates& at, const Coordinates& over) {
          const Expr twiddle_factor =
              column_twiddle_factors.number({at[row_axis] * over[0] % fft_length[0], (at.back() + over[1]) % 2});
          return row_spectrum.number(replace_at(replace_at(at, row_axis, over[0]), row_axis + 2, over[1])) *
                 select(over[1] > at.back(), -twiddle_factor, twiddle_factor);
        });
  }
  const Encoding complex_encoding = Encoding::from_type(ElementType::kComplex64);
  const auto element = [&](const Coordinates& at) {
    return make_complex(spectrum.number(concat(at, {0})), spectrum.number(concat(at, {1})));
  };
  c.set_output({c.graph, c.graph.map(complex_encoding.tensor(shape), element), complex_encoding});
}

/// From [samples, channels] to [channels, frames, bins], under a periodic Hann window.
void lower_audio_spectrogram(OpContext& c) {
  const Value x = c.float_input(0, 2);
  const FlexMap options(c.op.custom_options);
  const int64_t window_size = options.get_integer("window_size");
  const int64_t stride = options.get_integer("stride");
  require(window_size > 1 && stride > 0, "window_size={} and stride={}; expected window_size >= 2 and stride >= 1",
          window_size, stride);
  const int64_t frame_count = std::max<int64_t>(floor_div(x.shape[0] - window_size, stride) + 1, 0);
  const Value window = make_table(c.graph, 1, window_size, [&](double, double i) {
    return 0.5 - 0.5 * std::cos(2 * kPi * i / static_cast<double>(window_size));
  });
  const Value spectrum = compute_row_dft(
      c.graph, {x.shape[1], frame_count}, window_size, static_cast<int64_t>(std::bit_ceil<uint64_t>(window_size)),
      [&](const Coordinates& at) { return x.number({at[1] * stride + at[2], at[0]}) * window.number({0, at[2]}); });
  c.map_output(slice(spectrum.shape, 0, 3), [&](const Coordinates& at) {
    const Expr power = compute_squared_magnitude(spectrum.number(concat(at, {0})), spectrum.number(concat(at, {1})));
    return options.get_number("magnitude_squared", 0) != 0 ? power : call(Op::kSqrt, power);
  });
}

/// [bands, bins]: triangles that are evenly spaced on the mel scale, and overlap by half.
Value make_mel_filters(Graph& graph, int64_t band_count, int64_t bin_count, double sample_rate, double lower_frequency,
                       double upper_frequency) {
  constexpr double kMelBreakFrequency = 700;
  const auto to_mel = [](double hertz) { return std::log1p(hertz / kMelBreakFrequency); };
  const double spacing = (to_mel(upper_frequency) - to_mel(lower_frequency)) / static_cast<double>(band_count + 1);
  const double hertz_per_bin = sample_rate / 2 / static_cast<double>(bin_count - 1);
  return make_table(graph, band_count, bin_count, [&](double band, double bin) {
    const bool is_in_range =
        bin >= std::floor(1.5 + lower_frequency / hertz_per_bin) && bin <= upper_frequency / hertz_per_bin;
    return is_in_range
               ? std::max(1 - std::abs((to_mel(bin * hertz_per_bin) - to_mel(lower_frequency)) / spacing - band - 1),
                          0.0)
               : 0.0;
  });
}

/// From a power spectrogram to the discrete cosine transform of its log mel bands.
void lower_mfcc(OpContext& c) {
  constexpr float kMinBandEnergy = 1e-12F;
  const Value x = c.float_input(0, 3);
  const FlexMap options(c.op.custom_options);
  require_supported(c.input(1).data().has_value(), "the sample rate in input 1 depends on data; expected a constant");
  const auto sample_rate = static_cast<double>(c.integer(1));
  const auto lower_frequency = static_cast<double>(options.get_integer("lower_frequency_limit"));
  const auto upper_frequency = static_cast<double>(options.get_integer("upper_frequency_limit"));
  const int64_t band_count = options.get_integer("filterbank_channel_count");
  const int64_t coefficient_count = options.get_integer("dct_coefficient_count");
  require(sample_rate > 0, "sample_rate is {}; expected a positive value", sample_rate);
  require(lower_frequency >= 0 && upper_frequency > lower_frequency,
          "lower_frequency_limit={} and upper_frequency_limit={}; expected 0 <= lower < upper", lower_frequency,
          upper_frequency);
  require(coefficient_count > 0 && band_count >= coefficient_count,
          "dct_coefficient_count is {}; expected from 1 to filterbank_channel_count={}", coefficient_count, band_count);
  require(x.shape[2] > 1, "input 0 has shape {}; expected at least 2 frequency bins", x.shape);

  const auto apply_matrix = [&](const Value& matrix, const Graph::ElementFunction& input,
                                const Graph::Epilogue& epilogue) {
    const auto term = [&](const Coordinates& at, const Coordinates& over) {
      // A bin outside a filter must not contribute to it, even if it is infinite or NaN.
      const Expr weight = matrix.number({at[2], over[0]});
      return select(equal(weight, 0.0F), 0.0F, input(replace_at(at, 2, over[0]))) * weight;
    };
    return compute(c.graph, replace_at(x.shape, 2, matrix.shape[0]), ReduceOp::kSum, {matrix.shape[1]}, term, epilogue);
  };
  const Value log_energies = apply_matrix(
      make_mel_filters(c.graph, band_count, x.shape[2], sample_rate, lower_frequency, upper_frequency),
      [&](const Coordinates& at) { return call(Op::kSqrt, x.number(at)); },
      [&](const Coordinates&, const Expr& sum) { return call(Op::kLog, max(sum, kMinBandEnergy)); });
  const Value dct_matrix =
      make_table(c.graph, coefficient_count, band_count, [n = static_cast<double>(band_count)](double k, double band) {
        return std::sqrt(2 / n) * std::cos(kPi / n * k * (band + 0.5));
      });
  c.set_output(apply_matrix(dct_matrix, [&](const Coordinates& at) { return log_energies.number(at); }, {}));
}

template <Expr (*kFunction)(const Expr&)>
void lower_complex_to_real(OpContext& c) {
  const Value z = c.input(0);
  require(z.type == ElementType::kComplex64, "input 0 has type {}; expected complex64", z.type);
  c.set_output(compute(c.graph, z.shape, [&](const Coordinates& at) { return kFunction(z.stored(at)); }));
}

Expr compute_magnitude(const Expr& z) {
  return call(Op::kSqrt, compute_squared_magnitude(get_real_part(z), get_imaginary_part(z)));
}

}  // namespace

OpRows get_audio_ops() {
  using enum Builtin;
  constexpr std::string_view kDftNote = "A direct DFT, so the cost is quadratic in each length; lengths up to 32,768.";
  return {
      {REAL, lower_complex_to_real<get_real_part>},
      {IMAG, lower_complex_to_real<get_imaginary_part>},
      {COMPLEX_ABS, lower_complex_to_real<compute_magnitude>},
      {RFFT2D, lower_rfft2d, kDftNote},
      {"AudioSpectrogram", lower_audio_spectrogram, kDftNote},
      {"Mfcc", lower_mfcc, "The sample rate must be a constant."},
  };
}

}  // namespace tflare::tflite

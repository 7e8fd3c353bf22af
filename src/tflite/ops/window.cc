#include "tflite/ops/window.h"

#include <array>

#include "tflite/reader/op_options.h"
#include "tflite/reader/require.h"

namespace tflare::tflite {

WindowOptions get_window_options(const Operator& op) {
  WindowOptions result{.activation = get_fused_activation(op)};
  const auto copy_fields = [&](const auto& options) {
    if constexpr (requires { options.stride_h; }) {
      result.padding = options.padding;
      result.stride_h = options.stride_h;
      result.stride_w = options.stride_w;
    }
    if constexpr (requires { options.dilation_h_factor; }) {
      result.dilation_h = options.dilation_h_factor;
      result.dilation_w = options.dilation_w_factor;
    }
    if constexpr (requires { options.stride_d; }) {
      result.stride_d = options.stride_d;
      result.dilation_d = options.dilation_d_factor;
    }
    if constexpr (requires { options.filter_height; }) {
      result.filter_h = options.filter_height;
      result.filter_w = options.filter_width;
    }
  };
  std::visit(copy_fields, op.options);
  return result;
}

WindowGeometry compute_window_geometry(const std::vector<Window>& windows, Padding padding, const Shape& input_shape,
                                       int64_t output_channels) {
  require(padding == Padding::kSame || padding == Padding::kValid, "padding is {}; expected SAME (0) or VALID (1)",
          static_cast<int>(padding));
  WindowGeometry result{{}, {input_shape[0]}};
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window& window = windows[axis];
    require(window.size > 0 && window.stride > 0 && window.dilation > 0,
            "filter_size={}, stride={} and dilation={}; expected positive values", window.size, window.stride,
            window.dilation);
    const int64_t extent = input_shape[axis + 1];
    const int64_t output_extent =
        ceil_div(padding == Padding::kSame ? extent : extent - window.span() + 1, window.stride);
    require(output_extent >= 0, "the dilated window of size {} does not fit axis {}; expected at most its extent of {}",
            window.span(), axis + 1, extent);
    const int64_t total_padding = std::max<int64_t>((output_extent - 1) * window.stride + window.span() - extent, 0);
    require_supported(extent + total_padding + window.stride <= INT32_MAX,
                      "the padded extent {} plus stride={} is too large; expected at most {}", extent + total_padding,
                      window.stride, INT32_MAX);
    result.window_dimensions.push_back({window.stride, window.dilation, total_padding / 2});
    result.output_shape.push_back(output_extent);
  }
  result.output_shape.push_back(output_channels);
  return result;
}

std::vector<Window> get_windows(const WindowOptions& options, const Shape& sizes) {
  std::vector<Window> windows;
  if (sizes.size() == 3) windows.push_back({sizes[0], options.stride_d, options.dilation_d});
  windows.push_back({sizes[sizes.size() - 2], options.stride_h, options.dilation_h});
  windows.push_back({sizes.back(), options.stride_w, options.dilation_w});
  return windows;
}

Coordinates get_window_input_coordinates(const std::vector<WindowDimension>& window_dimensions, Coordinates at,
                                         const Coordinates& over) {
  for (size_t axis = 0; axis < window_dimensions.size(); ++axis) {
    at[axis + 1] = at[axis + 1] * window_dimensions[axis].stride + over[axis] * window_dimensions[axis].dilation -
                   window_dimensions[axis].pad;
  }
  return at;
}

WindowOptions read_mediapipe_window_options(const Bytes& custom_options, size_t field_count) {
  std::array<int32_t, 6> fields{};
  require(custom_options.size() >= field_count * sizeof(int32_t), "custom_options has {} bytes; expected at least {}",
          custom_options.size(), field_count * sizeof(int32_t));
  std::memcpy(fields.data(), custom_options.data(), field_count * sizeof(int32_t));
  // The C API numbers paddings from 1.
  require(fields[0] == 1 || fields[0] == 2, "padding is {}; expected SAME (1) or VALID (2)", fields[0]);
  return {.activation = static_cast<Activation>(fields[5]),
          .padding = static_cast<Padding>(fields[0] - 1),
          .stride_h = fields[2],
          .stride_w = fields[1],
          .filter_h = fields[4],
          .filter_w = fields[3]};
}

}  // namespace tflare::tflite

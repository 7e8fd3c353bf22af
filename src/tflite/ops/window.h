// The window geometry of convolutions and pooling.
#pragma once

#include "graph/graph.h"
#include "tflite/reader/model.h"

namespace tflare::tflite {

/// One spatial axis.
struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;

  int64_t span() const { return (size - 1) * dilation + 1; }
};

/// The union of the option fields of convolution and pooling ops.
struct WindowOptions {
  Activation activation = Activation::kNone;
  Padding padding = Padding::kSame;
  int32_t stride_d = 0, stride_h = 0, stride_w = 0;
  int32_t dilation_d = 1, dilation_h = 1, dilation_w = 1;
  int32_t filter_h = 0, filter_w = 0;
};
WindowOptions get_window_options(const Operator& op);

/// How a window slides over an input [batch, spatial..., channels], and the resulting shape.
struct WindowGeometry {
  std::vector<WindowDimension> window_dimensions;
  Shape output_shape;
};

/// Resolves `padding`. The last extent of the output is `output_channels`.
WindowGeometry compute_window_geometry(const std::vector<Window>& windows, Padding padding, const Shape& input_shape,
                                       int64_t output_channels);

/// The windows that `options` define for two or three spatial axes with the filter extents `sizes`.
std::vector<Window> get_windows(const WindowOptions& options, const Shape& sizes);

/// The input coordinates of tap `over` in the window of output `at`.
Coordinates get_window_input_coordinates(const std::vector<WindowDimension>& window_dimensions, Coordinates at,
                                         const Coordinates& over);

/// The raw options of MediaPipe's custom ops: `field_count` int32s, in the order padding, stride_w, stride_h, filter_w,
/// filter_h, activation.
WindowOptions read_mediapipe_window_options(const Bytes& custom_options, size_t field_count);

}  // namespace tflare::tflite

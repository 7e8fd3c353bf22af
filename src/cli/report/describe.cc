#include "cli/report/describe.h"

#include <array>
#include <map>

#include "base/error.h"
#include "base/text.h"

namespace tflare::cli {

const Shape& get_declared_shape(const tflite::Tensor& tensor) {
  return tensor.shape_signature.empty() ? tensor.shape : tensor.shape_signature;
}

std::string describe_type(const tflite::Tensor& tensor, const std::string& shape) {
  const tflite::Quantization& quantization = tensor.quantization;
  std::string text = format("{} {}", tflite::get_name(tensor.type), shape);
  if (quantization.scales.size() == 1 && !quantization.zero_points.empty()) {
    text += format(", scale {:.6g}, zero point {}", quantization.scales[0], quantization.zero_points[0]);
  }
  return text;
}

std::string describe_storage(const Kernel& kernel) {
  std::vector<std::string> bindings;
  for (size_t i = 0; i < kernel.images.size(); ++i) {
    const Image& image = kernel.images[i];
    std::string& text = bindings.emplace_back(get_name(image.storage));
    if (!image.is_buffer()) {
      const std::array extents = {image.width, image.height, image.depth};
      for (int axis = 0; axis < image.get_axis_count(); ++axis)
        text += format("{}{}", axis == 0 ? ' ' : 'x', extents[axis]);
      text += format(" of {}x{} bits", image.texel.channels, 8 * image.texel.channel_bytes);
      if (image.is_view() && image.get_axis_count() == 2) text += " over the arena";
    }
    text += kernel.bindings[i] == Access::kWrite      ? " (written)"
            : kernel.bindings[i] == Access::kConstant ? " (weights)"
                                                      : "";
  }
  return join(bindings);
}

std::vector<size_t> find_first_launches(const Plan& plan) {
  std::map<int, size_t> by_kernel;
  std::vector<size_t> first_launches;
  for (const Launch& launch : plan.launches)
    first_launches.push_back(by_kernel.emplace(launch.kernel, first_launches.size()).first->second);
  return first_launches;
}

}  // namespace tflare::cli

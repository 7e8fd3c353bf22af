// Writes an image, upright and at its own size, as a PNG file with detections or a mask drawn over it.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "cli/report/detections.h"
#include "cli/report/mask.h"

namespace tflare::cli {

void draw_detections(const std::string& path, const Bytes& image_file, const std::vector<Detection>& detections);

/// Tints each class except the background, and adds a legend.
void draw_mask(const std::string& path, const Bytes& image_file, const Mask& mask);

}  // namespace tflare::cli

#include "cli/report/draw.h"

#include <stb/stb_easy_font.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <set>

#include "base/types.h"
#include "cli/formats/image.h"
#include "cli/formats/output_file.h"
#include "cli/subcommand.h"

namespace tflare::cli {
namespace {

using Colour = std::array<float, 3>;

Colour get_class_colour(int64_t class_index) {
  static constexpr std::array<Colour, 8> kPalette = {{{0, 230, 118},
                                                      {255, 110, 200},
                                                      {255, 214, 0},
                                                      {64, 196, 255},
                                                      {255, 130, 60},
                                                      {190, 150, 255},
                                                      {100, 255, 240},
                                                      {210, 255, 90}}};
  return kPalette[floor_mod(class_index, kPalette.size())];
}

/// Coordinates are in pixels. Drawing is clipped to the image.
class Canvas {
 public:
  explicit Canvas(const Bytes& image_file)
      : image_(decode_image(image_file)), font_scale_(std::max(1.0, std::round(std::max(width(), height()) / 400))) {}

  double width() const { return static_cast<double>(image_.width); }
  double height() const { return static_cast<double>(image_.height); }

  void fill_rectangle(double left, double top, double right, double bottom, const Colour& colour) {
    const auto clamp_coordinate = [](double value, double end) {
      return std::llround(std::fmin(std::fmax(value, 0), end));
    };
    for (int64_t row = clamp_coordinate(top, height()); row < clamp_coordinate(bottom, height()); ++row) {
      for (int64_t column = clamp_coordinate(left, width()); column < clamp_coordinate(right, width()); ++column) {
        blend_pixel(row, column, colour, 1);
      }
    }
  }

  void draw_rectangle(double left, double top, double right, double bottom, const Colour& colour) {
    const double thickness = 2 * font_scale_;
    fill_rectangle(left, top, right, top + thickness, colour);
    fill_rectangle(left, bottom - thickness, right, bottom, colour);
    fill_rectangle(left, top, left + thickness, bottom, colour);
    fill_rectangle(right - thickness, top, right, bottom, colour);
  }

  /// Draws black text on a coloured background, moved into the image and below earlier labels. It is omitted if it
  /// then does not fit. The font has only ASCII.
  void draw_label(double left, double top, std::string text, const Colour& colour) {
    constexpr size_t kMaxLength = 60;
    constexpr size_t kMaxQuadsPerCharacter = 16;
    struct Vertex {
      float x, y, unused[2];
    };
    text.resize(std::min(text.size(), kMaxLength));
    for (char& character : text) character = character >= ' ' && character <= '~' ? character : '?';
    const double label_width = (stb_easy_font_width(text.data()) + 3) * font_scale_;
    const double line_height = kLineHeight * font_scale_;
    left = std::fmax(std::fmin(left, width() - label_width), 0);
    top = std::fmax(std::fmin(top, height() - line_height), 0);
    const auto overlaps_label = [&](const LabelBounds& other) {
      return other.left < left + label_width && left < other.right && std::abs(other.top - top) < line_height;
    };
    for (auto other = labels_.begin(); (other = std::ranges::find_if(labels_, overlaps_label)) != labels_.end();) {
      top = other->top + line_height + font_scale_;
    }
    if (top + line_height > height()) return;
    labels_.push_back({left, left + label_width, top});

    std::vector<std::array<Vertex, 4>> quads(text.size() * kMaxQuadsPerCharacter);
    quads.resize(
        stb_easy_font_print(2, 2, text.data(), nullptr, quads.data(), static_cast<int>(std::span(quads).size_bytes())));
    fill_rectangle(left, top, left + label_width, top + line_height, colour);
    for (const auto& [first, second, opposite, last] : quads) {
      fill_rectangle(left + first.x * font_scale_, top + first.y * font_scale_, left + opposite.x * font_scale_,
                     top + opposite.y * font_scale_, {});
    }
  }

  /// Returns the classes that it tinted.
  std::set<int64_t> tint_mask(const Mask& mask, int64_t first_class) {
    std::set<int64_t> tinted_classes;
    for (int64_t row = 0; row < image_.height; ++row) {
      for (int64_t column = 0; column < image_.width; ++column) {
        const int64_t class_index = mask.sample_class(row, image_.height, column, image_.width);
        if (class_index < first_class) continue;
        blend_pixel(row, column, get_class_colour(class_index), 0.5F);
        tinted_classes.insert(class_index);
      }
    }
    return tinted_classes;
  }

  void save_png(const std::string& path) const {
    // Paeth's filter suits natural images. Trying all five on each row, or a longer match search, gains little.
    stbi_write_force_png_filter = 4;
    stbi_write_png_compression_level = 5;
    std::string png;
    const auto append = [](void* destination, void* data, int size) {
      static_cast<std::string*>(destination)->append(static_cast<const char*>(data), size);
    };
    if (stbi_write_png_to_func(append, &png, static_cast<int>(image_.width), static_cast<int>(image_.height), 3,
                               image_.values.data(), 0) == 0) {
      reject("an image of {}x{} pixels is too large to write to {}", image_.width, image_.height, path);
    }
    write_file(path, png);
  }

 private:
  static constexpr double kLineHeight = 12;

  struct LabelBounds {
    double left, right, top;
  };

  void blend_pixel(int64_t row, int64_t column, const Colour& colour, float opacity) {
    uint8_t* pixel = &image_.values[(row * image_.width + column) * 3];
    for (int i = 0; i < 3; ++i)
      pixel[i] = static_cast<uint8_t>(colour[i] * opacity + static_cast<float>(pixel[i]) * (1 - opacity));
  }

  RgbImage image_;
  /// Image pixels per font pixel.
  double font_scale_;
  std::vector<LabelBounds> labels_;
};

}  // namespace

void draw_detections(const std::string& path, const Bytes& image_file, const std::vector<Detection>& detections) {
  Canvas canvas(image_file);
  const auto to_x = [&](double fraction) { return std::clamp(fraction, 0.0, 1.0) * canvas.width(); };
  const auto to_y = [&](double fraction) { return std::clamp(fraction, 0.0, 1.0) * canvas.height(); };
  // The highest scores come first, and are drawn last so that they stay visible.
  for (const Detection& detection : std::views::reverse(detections)) {
    canvas.draw_rectangle(to_x(detection.left), to_y(detection.top), to_x(detection.right), to_y(detection.bottom),
                          get_class_colour(detection.class_index));
  }
  for (const Detection& detection : detections) {
    canvas.draw_label(to_x(detection.left), to_y(detection.top),
                      format("{} {:.2f}", detection.class_name, detection.score),
                      get_class_colour(detection.class_index));
  }
  canvas.save_png(path);
}

void draw_mask(const std::string& path, const Bytes& image_file, const Mask& mask) {
  Canvas canvas(image_file);
  for (const int64_t class_index : canvas.tint_mask(mask, mask.has_background ? 1 : 0)) {
    canvas.draw_label(0, 0, mask.names[class_index], get_class_colour(class_index));
  }
  canvas.save_png(path);
}

}  // namespace tflare::cli

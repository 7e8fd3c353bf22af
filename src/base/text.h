#pragma once

#include <ranges>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/types.h"

namespace tflare {

inline std::string_view as_text(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Formats as "a, b, c".
inline std::string join(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (&item == items.data() ? "" : ", ") + item;
  return text;
}

/// The inverse of `join`. Spaces around the commas, and empty entries, are dropped.
inline std::vector<std::string> split_list(std::string_view text) {
  std::vector<std::string> items;
  for (const auto field : std::views::split(text, ',')) {
    const std::string_view item(field);
    const size_t first = item.find_first_not_of(' ');
    if (first != std::string_view::npos) items.emplace_back(item.substr(first, item.find_last_not_of(' ') + 1 - first));
  }
  return items;
}

/// Formats as "[1, 3], [2]".
inline std::string join_shapes(const std::vector<Shape>& shapes) {
  std::vector<std::string> items;
  for (const Shape& shape : shapes) items.push_back(to_string(shape));
  return join(items);
}

}  // namespace tflare

#include "session/signature_order.h"

#include <charconv>
#include <map>
#include <string_view>

namespace tflare {
namespace {

/// Returns {1, 2} for `prefix` + "_1_2", and nothing for a name of another form.
std::vector<size_t> parse_numbers(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return {};
  std::vector<size_t> numbers;
  for (name.remove_prefix(prefix.size()); !name.empty();) {
    const auto [end, error] = std::from_chars(name.data() + 1, name.data() + name.size(), numbers.emplace_back());
    if (name.front() != '_' || error != std::errc()) return {};
    name.remove_prefix(end - name.data());
  }
  return numbers;
}

std::vector<size_t> sort_numbered(std::span<const std::string> names, std::string_view prefix) {
  std::multimap<std::vector<size_t>, size_t> sorted;
  for (size_t i = 0; i < names.size(); ++i) {
    if (std::vector<size_t> numbers = parse_numbers(names[i], prefix); !numbers.empty()) sorted.emplace(numbers, i);
  }
  std::vector<size_t> indices;
  for (const auto& [numbers, index] : sorted) indices.push_back(index);
  return indices;
}

}  // namespace

std::vector<size_t> sort_numbered_inputs(std::span<const std::string> names) { return sort_numbered(names, "args"); }
std::vector<size_t> sort_numbered_outputs(std::span<const std::string> names) { return sort_numbered(names, "output"); }

}  // namespace tflare

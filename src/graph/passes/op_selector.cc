#include "graph/passes/op_selector.h"

#include <charconv>
#include <optional>

namespace tflare {
namespace {

std::optional<int> parse_index(std::string_view text) {
  int index = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), index);
  return error == std::errc() && end == text.end() ? std::optional(index) : std::nullopt;
}

}  // namespace

bool selects_op(std::string_view selector, std::string_view origin) {
  // Without a separator, npos + 1 is 0, so both sides are the whole text.
  const size_t space = origin.find(' ');
  if (selector == kAllOpsSelector || selector == origin || selector == origin.substr(space + 1)) return true;
  const size_t dash = selector.find('-');
  const std::optional<int> index = parse_index(origin.substr(0, space));
  const std::optional<int> first = parse_index(selector.substr(0, dash));
  const std::optional<int> last = parse_index(selector.substr(dash + 1));
  return index && first && last && *first <= *index && *index <= *last;
}

}  // namespace tflare

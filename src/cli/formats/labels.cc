#include "cli/formats/labels.h"

#include <algorithm>
#include <charconv>

#include "cli/formats/text_file.h"

namespace tflare::cli {
namespace {

std::string trim_whitespace(std::string_view text) {
  constexpr std::string_view kWhitespace = " \t\r";
  text.remove_prefix(std::min(text.find_first_not_of(kWhitespace), text.size()));
  return std::string(text.substr(0, text.find_last_not_of(kWhitespace) + 1));
}

ClassNames parse_indexed_rows(const std::vector<std::string>& lines) {
  ClassNames rows;
  for (std::string_view line : lines) {
    // Spreadsheets quote fields, and write separators for empty cells and rows.
    line = line.substr(0, line.find_last_not_of(" \t,;") + 1);
    if (line.empty()) continue;
    if (line.starts_with('"')) line.remove_prefix(1);
    int64_t index = 0;
    const auto [end, error] = std::from_chars(line.data(), line.data() + line.size(), index);
    const size_t digit_count = end - line.data();
    const size_t name_offset = line.find_first_not_of(" \t:,;\"", digit_count);
    if (error != std::errc() || index < 0 || name_offset == digit_count || name_offset == std::string::npos) return {};
    if (line[name_offset - 1] == '"' && line.ends_with('"')) line.remove_suffix(1);
    if (!rows.emplace(index, line.substr(name_offset)).second) return {};
  }
  return rows;
}

ClassNames index_by_line(const std::vector<std::string>& lines) {
  ClassNames names;
  for (int64_t i = 0; i < std::ssize(lines); ++i) {
    if (!lines[i].empty()) names.emplace(i, lines[i]);
  }
  return names;
}

}  // namespace

Labels::Labels(std::string_view text) {
  text = strip_bom(text);
  const char line_end = text.contains('\n') ? '\n' : '\r';
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(line_end, start), text.size());
    lines_.push_back(trim_whitespace(text.substr(start, end - start)));
    if (!lines_.back().empty()) non_blank_lines_.push_back(lines_.back());
    start = end + 1;
  }
  while (!lines_.empty() && lines_.back().empty()) lines_.pop_back();
  indexed_rows_ = parse_indexed_rows(non_blank_lines_);
}

std::optional<ClassNames> Labels::match_classes(int64_t class_count) const {
  if (class_count == 0) return std::nullopt;
  if (!indexed_rows_.empty()) {
    if (indexed_rows_.rbegin()->first == class_count - 1) return indexed_rows_;
    return std::nullopt;
  }
  // A blank line is either spacing or a class without a name. The count distinguishes the two.
  if (std::ssize(non_blank_lines_) == class_count) return index_by_line(non_blank_lines_);
  if (std::ssize(lines_) == class_count) return index_by_line(lines_);
  return std::nullopt;
}

ClassNames Labels::get_names() const { return indexed_rows_.empty() ? index_by_line(lines_) : indexed_rows_; }

std::string Labels::describe_count() const {
  if (indexed_rows_.empty()) return format("{} labels", non_blank_lines_.size());
  return format("labels numbered {} to {}", indexed_rows_.begin()->first, indexed_rows_.rbegin()->first);
}

}  // namespace tflare::cli

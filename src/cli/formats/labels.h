#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tflare::cli {

/// By class index. A class with no name has no entry.
using ClassNames = std::map<int64_t, std::string>;

/// The contents of a label file: one class name per line, or rows of an index and a name.
class Labels {
 public:
  explicit Labels(std::string_view text);

  /// Returns the names, or nothing unless the file describes exactly `class_count` classes.
  std::optional<ClassNames> match_classes(int64_t class_count) const;
  /// Returns the names by each row's index or else its line, for an unknown class count.
  ClassNames get_names() const;
  /// "1001 labels"
  std::string describe_count() const;

 private:
  /// Trimmed, up to the last that is not blank.
  std::vector<std::string> lines_;
  std::vector<std::string> non_blank_lines_;
  /// Empty unless every row starts with a unique index.
  ClassNames indexed_rows_;
};

}  // namespace tflare::cli

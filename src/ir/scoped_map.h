#pragma once

#include <vector>

#include "expr/expr.h"

namespace tflare {

/// A map keyed by hashes that erases, on leaving a block, the entries added within it.
template <typename T>
class ScopedMap {
 public:
  const T* find(const Hash& key) const {
    const auto found = entries_.find(key);
    return found == entries_.end() ? nullptr : &found->second;
  }

  const T& add(const Hash& key, T value) {
    const auto [entry, added] = entries_.emplace(key, std::move(value));
    if (added) order_.push_back(key);
    return entry->second;
  }

  template <typename Body>
  void nested(const Body& body) {
    const size_t outer = order_.size();
    body();
    for (; order_.size() > outer; order_.pop_back()) entries_.erase(order_.back());
  }

 private:
  ExprMap<T> entries_;
  std::vector<Hash> order_;
};

}  // namespace tflare

#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>

namespace tflare {

/// The tests run with the cache disabled. This enables it, in a temporary directory.
class TemporaryCache {
 public:
  TemporaryCache() {
    EXPECT_NE(mkdtemp(directory_.data()), nullptr);
    setenv("TFLARE_CACHE_MB", "4000", 1);
  }
  TemporaryCache(const TemporaryCache&) = delete;
  TemporaryCache& operator=(const TemporaryCache&) = delete;
  ~TemporaryCache() {
    setenv("TFLARE_CACHE_MB", "0", 1);
    std::filesystem::remove_all(directory_);
  }

  const std::string& get_directory() const { return directory_; }

 private:
  std::string directory_ = testing::TempDir() + "tflare-XXXXXX";
};

}  // namespace tflare

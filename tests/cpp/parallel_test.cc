#include <gmock/gmock.h>

#include <latch>
#include <stdexcept>

#include "base/thread_pool.h"

namespace tflare {
namespace {

TEST(ThreadPoolTest, RunsEachTaskOnceForConcurrentCallers) {
  constexpr int kJobCount = 500;
  ThreadPool pool;
  std::vector<std::vector<int>> counts(3, std::vector<int>(7));
  {
    std::vector<std::jthread> callers;
    for (std::vector<int>& caller_counts : counts) {
      callers.emplace_back([&] {
        for (size_t job = 0; job < kJobCount; ++job)
          pool.run(caller_counts.size(), 1 + job % 4, [&](size_t i) { ++caller_counts[i]; });
      });
    }
  }
  EXPECT_THAT(counts, testing::Each(testing::Each(kJobCount)));
}

TEST(ThreadPoolTest, WorkersRemainUsableAfterAnException) {
  ThreadPool pool;
  const auto run_failing_job = [&] { pool.run(9, 3, [](size_t i) { throw std::runtime_error(std::to_string(i)); }); };
  EXPECT_THAT(run_failing_job, testing::ThrowsMessage<std::runtime_error>("0"));
  // No task can end until three threads have one each.
  std::latch latch(3);
  pool.run(3, 3, [&](size_t) { latch.arrive_and_wait(); });
  EXPECT_TRUE(latch.try_wait());
}

}  // namespace
}  // namespace tflare

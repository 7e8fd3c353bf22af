#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace tflare {

/// Worker threads that sleep between jobs. Waking one costs a tenth of creating one, so the pool suits jobs that take
/// microseconds.
class ThreadPool {
 public:
  ThreadPool() = default;
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Calls `task` for each index below `task_count`, on at most `max_threads` threads: the caller, and the workers that
  /// wake before the job ends. While the pool runs another caller's job, the caller runs all tasks itself. Rethrows the
  /// exception of the task with the lowest index.
  void run(size_t task_count, size_t max_threads, const std::function<void(size_t)>& task);

 private:
  void run_with_workers(size_t worker_count, const std::function<void()>& job);
  void run_worker_loop();

  /// Held by the caller whose job the workers run.
  std::mutex job_mutex_;
  std::mutex mutex_;
  std::condition_variable job_available_;
  std::condition_variable job_finished_;
  const std::function<void()>* job_ = nullptr;
  /// How many more workers may join the current job.
  size_t unclaimed_worker_count_ = 0;
  std::atomic<size_t> active_worker_count_ = 0;
  bool is_stopping_ = false;
  std::vector<std::jthread> workers_;
};

/// As ThreadPool::run on all cores, with a temporary pool.
void parallel_for(size_t task_count, const std::function<void(size_t)>& task);

}  // namespace tflare

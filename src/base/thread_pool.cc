#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <exception>
#include <system_error>

namespace tflare {
namespace {

/// How long the caller spins before it blocks. Sleeping and waking would take longer than a short job's last task.
constexpr std::chrono::microseconds kSpinTimeout{100};

}  // namespace

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(mutex_);
  is_stopping_ = true;
  job_available_.notify_all();
}

void ThreadPool::run(size_t task_count, size_t max_threads, const std::function<void(size_t)>& task) {
  std::vector<std::exception_ptr> exceptions(task_count);
  std::atomic<size_t> next_index = 0;
  const auto job = [&] {
    for (size_t index = next_index++; index < task_count; index = next_index++) {
      try {
        task(index);
      } catch (...) {
        exceptions[index] = std::current_exception();
        next_index = task_count;
      }
    }
  };
  const size_t thread_count = std::min(task_count, max_threads);
  const std::unique_lock job_lock(job_mutex_, std::try_to_lock);
  if (job_lock.owns_lock() && thread_count > 1) {
    run_with_workers(thread_count - 1, job);
  } else {
    job();
  }
  for (const std::exception_ptr& exception : exceptions) {
    if (exception) std::rethrow_exception(exception);
  }
}

void ThreadPool::run_with_workers(size_t worker_count, const std::function<void()>& job) {
  workers_.reserve(worker_count);
  std::unique_lock lock(mutex_);
  job_ = &job;
  unclaimed_worker_count_ = worker_count;
  lock.unlock();
  for (size_t i = 0; i < std::min(worker_count, workers_.size()); ++i) job_available_.notify_one();
  try {
    while (workers_.size() < worker_count) workers_.emplace_back([this] { run_worker_loop(); });
  } catch (const std::system_error&) {
    // The process has reached its thread limit. The existing threads run the job.
  }
  job();

  lock.lock();
  unclaimed_worker_count_ = 0;
  lock.unlock();
  const auto spin_deadline = std::chrono::steady_clock::now() + kSpinTimeout;
  while (active_worker_count_ > 0 && std::chrono::steady_clock::now() < spin_deadline) std::this_thread::yield();
  lock.lock();
  job_finished_.wait(lock, [&] { return active_worker_count_ == 0; });
}

void ThreadPool::run_worker_loop() {
  std::unique_lock lock(mutex_);
  while (true) {
    job_available_.wait(lock, [&] { return unclaimed_worker_count_ > 0 || is_stopping_; });
    if (is_stopping_) return;
    --unclaimed_worker_count_;
    ++active_worker_count_;
    lock.unlock();
    (*job_)();
    lock.lock();
    if (--active_worker_count_ == 0) job_finished_.notify_one();
  }
}

void parallel_for(size_t task_count, const std::function<void(size_t)>& task) {
  ThreadPool().run(task_count, std::thread::hardware_concurrency(), task);
}

}  // namespace tflare

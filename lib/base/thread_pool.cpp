#include "base/thread_pool.hpp"

#include <pthread.h>
#include <sys/eventfd.h>

#include <condition_variable>
#include <list>
#include <mutex>

#include "base/file.hpp"

namespace pbsmem {
namespace {

constexpr auto kStallThreshold = 20ms;
constexpr int kMaxThreadCount = 256;
/// mlockall makes the whole of each stack resident.
constexpr std::size_t kThreadStackBytes = 256 << 10;

}  // namespace

struct ThreadPool::SharedState {
  static void* run_thread(void* owner) {
    const std::unique_ptr<std::shared_ptr<SharedState>> self(
        static_cast<std::shared_ptr<SharedState>*>(owner));
    (*self)->run_queued_tasks();
    return nullptr;
  }

  /// Returns once the queue is empty and another thread is idle.
  void run_queued_tasks() {
    std::unique_lock lock(mutex);
    while (!closed && (!queued.empty() || !has_idle_thread)) {
      if (queued.empty()) {
        has_idle_thread = true;
        task_queued.wait(lock);
        has_idle_thread = false;
        continue;
      }
      // Splicing allocates nothing, so a completion survives std::bad_alloc too.
      std::list<QueuedTask> running;
      running.splice(running.end(), queued, queued.begin());
      last_progress = Clock::now();
      lock.unlock();
      bool is_urgent = true;
      try {
        is_urgent = std::exchange(running.front().run, nullptr)();
      } catch (const std::exception& error) {
        log_message(Severity::error, error.what());
      }
      lock.lock();
      if (running.front().complete) {
        has_urgent_completion |= is_urgent;
        completed.splice(completed.end(), running);
      }
      // One wake-up for a burst of tasks. If the next one blocks, the stall check's timer follows.
      if (queued.empty() && has_urgent_completion && !std::exchange(is_signalled, true)) {
        eventfd_write(completion_fd.get(), 1);
      }
    }
    --thread_count;
  }

  const Fd completion_fd{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex;
  std::condition_variable task_queued;
  std::list<QueuedTask> queued;
  std::list<QueuedTask> completed;
  Instant last_progress;
  int thread_count = 0;
  bool has_idle_thread = false;
  bool has_urgent_completion = false;
  bool is_signalled = false;  ///< `completion_fd` is readable
  bool closed = false;
};

ThreadPool::ThreadPool() : shared_(std::make_shared<SharedState>()) {}

ThreadPool::~ThreadPool() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closed = true;
  shared_->task_queued.notify_all();
}

int ThreadPool::get_completion_fd() const { return shared_->completion_fd.get(); }

bool ThreadPool::is_idle() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->queued.empty() && shared_->completed.empty() &&
         shared_->thread_count == (shared_->has_idle_thread ? 1 : 0);
}

void ThreadPool::submit_log_message(Severity severity, std::string text) {
  enqueue_task({.run = [severity, text = std::move(text)] {
    log_message(severity, text);
    return false;
  }});
}

void ThreadPool::enqueue_task(QueuedTask task) {
  std::unique_lock lock(shared_->mutex);
  shared_->queued.push_back(std::move(task));
  lock.unlock();
  shared_->task_queued.notify_one();
}

void ThreadPool::run_completions() {
  std::list<QueuedTask> completed;
  {
    const std::lock_guard lock(shared_->mutex);
    if (shared_->completed.empty()) return;
    eventfd_t count = 0;
    if (std::exchange(shared_->is_signalled, false)) eventfd_read(get_completion_fd(), &count);
    shared_->has_urgent_completion = false;
    completed.swap(shared_->completed);
  }
  for (QueuedTask& task : completed) task.complete();
}

Instant ThreadPool::add_thread_if_stalled() {
  const std::lock_guard lock(shared_->mutex);
  // An idle thread is about to take a single task, which can then block no other.
  const bool is_pool_idle = shared_->has_idle_thread && shared_->thread_count == 1;
  if (shared_->queued.size() <= (is_pool_idle ? 1U : 0U)) {
    const bool needs_timer = shared_->has_urgent_completion && !shared_->is_signalled;
    return needs_timer ? Clock::now() + kStallThreshold : Instant::max();
  }
  const Instant now = Clock::now();
  const bool stalled = !shared_->has_idle_thread && now - shared_->last_progress >= kStallThreshold;
  if (shared_->thread_count == 0 || (stalled && shared_->thread_count < kMaxThreadCount)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kThreadStackBytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    auto owner = std::make_unique<std::shared_ptr<SharedState>>(shared_);
    if (pthread_t thread{};
        pthread_create(&thread, &attributes, SharedState::run_thread, owner.get()) == 0) {
      std::ignore = owner.release();
      ++shared_->thread_count;
      shared_->last_progress = now;
    }
    pthread_attr_destroy(&attributes);
  }
  return now + kStallThreshold;
}

}  // namespace pbsmem

#include "aggregate/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>
#include <vector>

namespace pbsmem::summary {
namespace {

thread_local bool uses_one_thread = false;

}  // namespace

void set_single_threaded(bool is_single_threaded) { uses_one_thread = is_single_threaded; }

std::size_t get_thread_count() {
  if (uses_one_thread) return 1;
  constexpr int kMaxThreads = 8;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return kMaxThreads;
  return std::min(CPU_COUNT(&allowed), kMaxThreads);
}

void run_tasks_in_parallel(std::size_t task_count, const std::function<void(std::size_t)>& task) {
  if (task_count == 1) return task(0);
  const std::size_t thread_count = std::min(get_thread_count(), task_count);
  std::atomic<std::size_t> next_index = 0;
  const auto run_tasks = [&] {
    const bool was_single_threaded = std::exchange(uses_one_thread, true);
    for (std::size_t index = next_index++; index < task_count; index = next_index++) task(index);
    uses_one_thread = was_single_threaded;
  };
  std::vector<std::future<void>> threads;
  for (std::size_t count = thread_count; count > 1; --count) {
    // `deferred` applies where RLIMIT_NPROC forbids another thread.
    threads.push_back(std::async(std::launch::async | std::launch::deferred, run_tasks));
  }
  run_tasks();
  for (std::future<void>& thread : threads) thread.get();
}

void run_ranges_in_parallel(std::size_t count,
                            const std::function<void(std::size_t, std::size_t)>& task) {
  const std::size_t range_count = std::min<std::size_t>(count, 256);
  run_tasks_in_parallel(range_count, [&](std::size_t range) {
    task(count * range / range_count, count * (range + 1) / range_count);
  });
}

}  // namespace pbsmem::summary

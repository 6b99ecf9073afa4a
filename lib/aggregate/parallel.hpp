// Runs independent tasks on the available cores.
#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

namespace pbsmem::summary {

/// The cores that this process may use, at most 8: a login node has other users.
std::size_t get_thread_count();

/// Makes get_thread_count() 1 on the calling thread. For a small input, starting threads takes
/// longer than the tasks do.
void set_single_threaded(bool is_single_threaded);

/// Calls `task` once for each index below `task_count`, and rethrows an exception of one. A call
/// from one of several tasks starts no threads.
void run_tasks_in_parallel(std::size_t task_count, const std::function<void(std::size_t)>& task);

/// Calls `task(start, end)` for ranges that partition the indices below `count`.
void run_ranges_in_parallel(std::size_t count,
                            const std::function<void(std::size_t, std::size_t)>& task);

/// Sorts on two cores.
template <class Iterator>
void sort_in_parallel(Iterator begin, Iterator end, const auto& is_before) {
  const Iterator middle = begin + (end - begin) / 2;
  std::nth_element(begin, middle, end, is_before);
  run_tasks_in_parallel(2, [&](std::size_t half) {
    std::sort(half == 0 ? begin : middle, half == 0 ? middle : end, is_before);
  });
}

}  // namespace pbsmem::summary

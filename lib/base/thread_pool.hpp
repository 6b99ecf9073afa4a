// Threads for calls that can block indefinitely, so that an event loop never does.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include "base/log.hpp"
#include "base/time.hpp"

namespace pbsmem {

/// Runs tasks in order on one thread, and adds a thread whenever all are blocked. Threads are
/// never joined, so a task must own what it uses.
class ThreadPool {
 public:
  ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Runs `task` on a pool thread. run_completions() then calls `on_complete` exactly once, with a
  /// std::optional of the result: empty if the task threw, which is logged.
  template <class Task, class Callback>
  void submit_task(Task task, Callback on_complete) {
    submit_task(std::move(task), std::move(on_complete), [](const auto&) { return true; });
  }

  /// The same, but the completion descriptor becomes readable only if `is_urgent(result)`.
  template <class Task, class Callback, class Predicate>
  void submit_task(Task task, Callback on_complete, Predicate is_urgent) {
    const auto result = std::make_shared<std::optional<std::invoke_result_t<Task&>>>();
    enqueue_task(
        {.run = [result, task = std::move(task),
                 is_urgent =
                     std::move(is_urgent)]() mutable { return is_urgent(result->emplace(task())); },
         .complete = [result, on_complete = std::move(
                                  on_complete)]() mutable { on_complete(std::move(*result)); }});
  }

  /// log_message() on a pool thread, since syslog blocks while its daemon is stalled.
  void submit_log_message(Severity severity, std::string text);

  /// Readable while urgent completions are pending, once no task is queued.
  int get_completion_fd() const;
  void run_completions();

  /// Whether every submitted task has run, and its completion too.
  bool is_idle() const;

  /// Adds a thread if tasks are queued behind blocked ones. Returns when to call it again,
  /// and run_completions() too.
  Instant add_thread_if_stalled();

 private:
  struct QueuedTask {
    std::move_only_function<bool()> run;  ///< returns whether its completion is urgent
    std::move_only_function<void()> complete;
  };
  struct SharedState;
  void enqueue_task(QueuedTask task);

  std::shared_ptr<SharedState> shared_;
};

}  // namespace pbsmem

// Drains an AllocationFailureSource on a thread of its own, which reads a refused process's state
// in the milliseconds before it exits.
#pragma once

#include <mutex>
#include <thread>

#include "base/thread_pool.hpp"
#include "kernel/allocation_failure_source.hpp"
#include "kernel/procfs.hpp"
#include "monitor/refusal_table.hpp"

namespace pbsmem {

/// What was traced of one process since its trace was last taken.
struct ProcessTrace {
  Instant update_time;
  std::vector<std::pair<Instant, RefusalEvent>> refusals;
  std::optional<ProcessStateAtFailure> state;
  std::string command;
  bool stack_overflow = false;
  bool shm_full = false;
};

/// Thread-safe.
class AllocationTracer {
 public:
  AllocationTracer(std::unique_ptr<AllocationFailureSource> source,
                   std::shared_ptr<const ProcFs> proc);
  AllocationTracer(const AllocationTracer&) = delete;
  AllocationTracer& operator=(const AllocationTracer&) = delete;
  ~AllocationTracer();

  /// Drains the source, and returns the processes that have a trace.
  std::vector<pid_t> list_traced_pids();
  std::optional<ProcessTrace> release_trace(pid_t pid);
  /// When events were last dropped.
  std::optional<Instant> get_loss_time();

 private:
  void run_drain_loop();
  void drain_source(Instant now);

  std::shared_ptr<const ProcFs> proc_;
  Pipe stop_pipe_ = make_pipe();
  std::mutex mutex_;  ///< guards the rest
  std::unique_ptr<AllocationFailureSource> source_;
  std::map<pid_t, ProcessTrace> traces_;
  std::vector<ProcessId> unread_commands_;
  std::optional<Instant> loss_time_;
  pthread_t thread_{};
};

}  // namespace pbsmem

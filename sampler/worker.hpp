// The worker process: the event loop, bound to the real clock, /proc and supervisor.
#pragma once

#include <atomic>

#include "sampler/event_loop.hpp"

namespace pbsmem {

struct WorkerContext {
  CheckpointStore store;
  SamplerPaths paths;
  SamplerTimeouts timeouts;
  int signal_fd = -1;
  std::atomic<std::uint64_t>* heartbeat_counter = nullptr;  ///< shared with the supervisor
};

/// `task_fd` carries one helper task in each packet, to the supervisor.
WorkerExitCode run_worker(const WorkerContext& context, int task_fd);

/// For a worker whose supervisor has died.
void start_new_supervisor(const WorkerContext& context);

/// Drains a signalfd. Returns whether it had a signal other than SIGCHLD.
bool read_termination_signal(int signal_fd);

}  // namespace pbsmem

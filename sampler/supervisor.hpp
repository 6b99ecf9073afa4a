// The sampler's single-threaded parent process. It restarts the worker, and forks helper tasks.
#pragma once

#include <deque>
#include <functional>

#include "sampler/event_loop.hpp"

namespace pbsmem {

/// The sampler's main().
int run_sampler(int argc, char** argv, const SamplerTimeouts& timeouts);

struct WorkerResult {
  int status = 0;  ///< as a shell reports it
  Clock::duration lifetime{};
};

struct RestartActions {
  /// Throws Error if the worker cannot be forked.
  std::function<WorkerResult()> run_worker;
  /// Logs `reason`, and sleeps for `delay`.
  std::function<void(const std::string& reason, Clock::duration delay)> delay_restart;
};

/// Runs workers until one exits with a WorkerExitCode. Ten immediate crashes in a row count as
/// `terminated`; a failed fork, as on a node that is out of memory, is retried indefinitely.
WorkerExitCode supervise_workers(const RestartActions& actions);

/// Calls `launch` on each packet in order, and keeps those from the first that throws Error.
void launch_pending_tasks(std::deque<std::string>& packets,
                          const std::function<void(const std::string&)>& launch);

}  // namespace pbsmem

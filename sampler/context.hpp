// The dependencies that are injected into the sampler's event loop.
#pragma once

#include "base/time.hpp"
#include "monitor/node_monitor.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {

struct SamplerTimeouts {
  Clock::duration file_poll = 5s;  ///< of the configuration, the executable and the socket
  Clock::duration job_file_poll = 30s;
  Clock::duration idle_exit = 1min;
  /// A job is an orphan once it has had no process and no job file for this long.
  Clock::duration orphan = 5min;
  Clock::duration orphan_retry = 2min;
  Clock::duration ledger_retry = 15s;
  /// By default, Torque's first node waits this long for its sisters.
  Clock::duration node_report_retention = 10min;
  Clock::duration worker_stall = 30s;
  Clock::duration helper = 10min;
};

class SamplerClock {
 public:
  virtual ~SamplerClock() = default;
  virtual Instant get_time() const = 0;
  /// poll(). Returns false if `deadline` came first.
  virtual bool wait_for_events(std::vector<pollfd>& descriptors, Deadline deadline) = 0;
};

/// Work that blocks, forks or needs a user's credentials, and so runs in a process of its own.
struct HelperTask {
  enum class Kind {
    warn_user,
    alert_user,       ///< with the text `argument`; its kind is the last of `sent_alerts`
    notify_terminal,  ///< with the text `argument`
    delete_job,
    finalize_orphan,
    remove_expired_files,
    replay_ledger_spool,
    migrate_job,  ///< to the sampler of the state directory `argument`
  };
  Kind kind;
  Checkpoint checkpoint;
  std::string argument;
};

/// Every effect of the event loop on other processes.
class ProcessLauncher {
 public:
  virtual ~ProcessLauncher() = default;
  /// Never blocks. Returns false if the task was not queued.
  virtual bool launch_task(const HelperTask& task) = 0;
  /// Returns false if the process has exited.
  virtual bool send_signal(ProcessId process, int signal) = 0;
  virtual bool set_address_space_limit(ProcessId process, Bytes size) = 0;
  virtual void lock_own_memory() = 0;
};

struct SamplerContext {
  void log_warning(std::string text) const {
    monitor.get_thread_pool().submit_log_message(Severity::warning, std::move(text));
  }

  NodeMonitor& monitor;
  SamplerClock& clock;
  ProcessLauncher& launcher;
  CheckpointStore store;
  SamplerTimeouts timeouts;
};

}  // namespace pbsmem

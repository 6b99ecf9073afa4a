// Applies the memory policy to the node's jobs.
#pragma once

#include "sampler/monitored_job.hpp"

namespace pbsmem {

class PolicyEnforcer {
 public:
  explicit PolicyEnforcer(const SamplerContext& context) : context_(context) {}

  /// Returns when to call it again.
  Instant enforce_policy(const MonitoredJobs& jobs, Instant now);

 private:
  void update_pressure(const MonitoredJobs& jobs, Instant now);
  void erase_exited_processes(Instant now);
  const MonitoredJob* select_victim(const MonitoredJobs& jobs, Instant now);
  Instant update_job_state(MonitoredJob& job, bool is_victim, Instant now);
  void execute_action(MonitoredJob& job, EnforcementStateMachine::EnforcementAction action,
                      Instant now);
  /// Returns false if the job has no process.
  bool signal_job(const MonitoredJob& job, int signal);
  void log_decision(const MonitoredJob& job, std::string_view decision) const;

  const SamplerContext& context_;
  bool is_memory_locked_ = false;
  MemoryPressure pressure_ = MemoryPressure::none;
  Instant last_pressure_update_;
  Instant next_pressure_update_;
  std::optional<Bytes> last_available_;
  /// Processes that got SIGTERM, and may not have freed their memory yet.
  std::vector<ProcessId> exiting_processes_;
  Instant last_termination_;
};

}  // namespace pbsmem

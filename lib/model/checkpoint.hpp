// What a node stores about a running job.
#pragma once

#include <optional>
#include <string>

#include "model/job.hpp"
#include "model/record.hpp"
#include "model/snapshot.hpp"

namespace pbsmem {

struct Checkpoint {
  std::string key;  ///< the job's id, a plus sign, and a value that is unique to this run
  Job job;
  std::string boot_id;  ///< the pids and clocks below mean nothing after a reboot
  Instant start;
  WallTime start_time;
  std::uint64_t start_ticks = 0;
  std::optional<ProcessId> starter;
  std::optional<ProcessId> hook;
  pid_t mom = 0;
  std::uint64_t mom_stack = 0;
  std::optional<Bytes> address_space_limit;
  bool shell_needs_limit = false;
  std::string job_cgroup;  ///< the directory of the cgroup that pbsmem created, or empty
  ProcessLimits planned_limits;
  OutputFile stdout_log;  ///< an empty path where the job has none on this node
  OutputFile stderr_log;

  MeasurementSnapshot snapshot;
  std::optional<PolicyBreach> breach;
  std::vector<std::string> sent_alerts;  ///< the names of the alerts that the user already has
  /// The job's final ledger line, if the epilogue could neither append nor spool it.
  std::string pending_ledger_line;
};

}  // namespace pbsmem

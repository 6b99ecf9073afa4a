// The commands that a job ran, and the allocations that the kernel refused them.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace pbsmem {

/// One command, with its workers and with other runs of the same command line.
struct JobStep {
  std::string command;  ///< with masked arguments; only `program` if it ended before they were read
  std::string program;  ///< the process name
  Seconds start{};
  std::optional<Seconds> end;  ///< absent if it was still running
  std::int64_t processes = 1;
  std::optional<Bytes> peak_rss;  ///< the largest of one process, as is `peak_vmem`
  std::optional<Bytes> peak_vmem;
  std::optional<int> exit_status;  ///< this and `signal` need kernel process events
  std::optional<int> signal;
  bool stack_overflow = false;  ///< it crashed with its stack pointer outside its stack
  bool shm_full = false;        ///< it had a bus error while /dev/shm was full

  bool has_failed() const { return signal || exit_status.value_or(0) != 0; }
  bool operator==(const JobStep&) const = default;
};

/// Consecutive refusals of one process.
struct AllocationFailure {
  Seconds at{};
  Seconds last_at{};
  std::string command;  ///< as in JobStep
  std::string program;
  std::int64_t count = 0;
  std::optional<Bytes> size;
  bool is_reservation = false;  ///< of address space only: PROT_NONE or MAP_NORESERVE
  bool is_thread_stack = false;
  bool is_probe = false;  ///< a malloc arena, or a retry with smaller and smaller sizes

  // The process at that time. If it had already exited, only `vmem` is set: to its peak.
  std::optional<Bytes> vmem;
  std::optional<Bytes> data;
  std::optional<Bytes> rss;
  std::optional<int> threads;
  std::optional<Bytes> address_space_limit;
  std::optional<Bytes> data_limit;

  // What it did next.
  std::optional<Seconds> idle_since;  ///< it used no CPU time from then on
  std::optional<Bytes> rss_growth;    ///< of its peak RSS, from the last refusal to its exit
  std::optional<Seconds> end;
  std::optional<int> exit_status;
  std::optional<int> signal;
  bool is_worker = false;  ///< its parent runs the same program, and may receive its errors
  std::optional<Seconds> parent_failed_at;

  bool operator==(const AllocationFailure&) const = default;
};

/// Refusals that span this time are a retry loop.
constexpr Seconds kMinRetryDuration = 2s;

/// In order of severity.
enum class RefusalOutcome {
  routine,   ///< a runtime's probing
  survived,  ///< the process continued
  stalled,   ///< it retried until it was stopped, or never ran again
  failed,    ///< it, or a worker's parent, failed or crashed right afterwards
};

/// `elapsed` is the job's run time so far. A running process's `survived` is provisional.
RefusalOutcome classify_refusal(const AllocationFailure& failure, Seconds elapsed);

/// Whether the process ended with a non-zero status or by a signal.
bool has_process_failed(const AllocationFailure& failure);

/// A signal that a program's own fault raises.
bool is_crash_signal(std::optional<int> signal);

/// A shell or a wrapper, which matters only as the parent of other commands.
bool is_wrapper_program(std::string_view program);

}  // namespace pbsmem

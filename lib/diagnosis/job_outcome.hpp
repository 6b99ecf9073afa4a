// Queries on a record with its totals, shared by the rules.
#pragma once

#include <optional>
#include <vector>

#include "model/diagnosis.hpp"
#include "model/record_queries.hpp"
#include "scheduler/exit_status.hpp"

namespace pbsmem {

/// A shorter run does not predict the next one's requirement.
constexpr Seconds kMinRepresentativeRun = 1min;
/// The share of a limit from which a process counts as near it.
constexpr double kNearLimitShare = 0.9;
/// No shell and C library fit in less.
constexpr Bytes kMinStartupLimit = 8_MiB;

/// Of Intel Fortran's SIGSEGV handler; no program dies of real-time signal 46.
constexpr int kIntelFortranSegfaultStatus = 174;

/// Absent if the epilogue never ran.
std::optional<DecodedExitStatus> decode_job_exit(const Record& record);
bool has_job_failed(const Record& record);
/// By its walltime, qdel or the like: its processes then fail through no fault of their own.
bool is_job_stopped(const Record& record);
/// Known only with kernel process events.
bool has_failed_process(const Record& record);
/// The command whose failure ended the job, or else the last one that crashed.
std::optional<finding::StepFailed> find_failed_step(const Record& record);

/// Every refusal on the node would have been recorded.
bool is_node_traced(const NodeReport& node);
bool is_job_traced(const Record& record);

/// False if the trace and the exit statuses rule out every cause that a message could show.
bool can_output_change_verdict(const Record& record);

/// Of every node.
std::vector<const LogMatch*> list_log_matches(const Record& record);
/// The last match of that kind, or null.
const LogMatch* find_log_match(const Record& record, MessageKind kind);
/// Whether the message may report a refused allocation.
bool is_refusal_message(const LogMatch& match);
/// Whether the output has a message about memory that the kernel's trace does not rule out.
bool has_uncontradicted_message(const Record& record);
/// The output reports a segfault, and there are no process events.
bool has_segfault_message(const Record& record);

/// `used` and `program` are left empty.
LimitUsage describe_limit(const Record& record, std::size_t node_index, bool is_data_limit,
                          Bytes limit);
/// Each of `limits`, against the node's largest process.
std::vector<LimitUsage> list_limit_usages(const Record& record, std::size_t node_index,
                                          const ProcessLimits& limits);
/// The same for the effective limits, on every node.
std::vector<LimitUsage> list_limit_usages(const Record& record);

}  // namespace pbsmem

// What the rules conclude from a record. Data only: render/ makes the sentences.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "model/message_kind.hpp"
#include "model/recommendation.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// A per-process limit on a node, and one process's use of it.
struct LimitUsage {
  std::size_t node_index = 0;
  bool is_data_limit = false;  ///< RLIMIT_DATA; otherwise RLIMIT_AS
  Bytes limit;
  std::string resource;  ///< "pvmem", "vmem", "pmem" or "mem"; empty if the request did not set it
  Bytes requested;       ///< that resource's value
  Bytes used;
  std::string program;  ///< empty if unknown

  double get_share() const { return limit > 0_B ? used / limit : 1; }
};

/// One requested resource, against the figure of its own kind.
struct ResourceUsage {
  enum class Scope { job, process, summed_vmem, process_vmem, node };
  Scope scope = Scope::job;
  std::string resource;
  Bytes requested;
  Bytes used;
  Bytes unreclaimable;  ///< `used` without mapped files
  std::size_t node_index = 0;

  double get_share() const { return used / std::max(requested, 1_B); }
  double get_unreclaimable_share() const { return unreclaimable / std::max(requested, 1_B); }
};

/// A refused allocation, from the kernel's trace or inferred from the job's output.
struct Refusal {
  enum class Kind { allocation, reservation, thread, library, worker, silent_crash, tiny_limit };
  Kind kind = Kind::allocation;
  std::size_t node_index = 0;
  std::optional<LimitUsage> usage;  ///< absent if no per-process limit explains it
  bool is_usage_measured = true;    ///< otherwise `usage->used` is an estimate
  std::optional<Bytes> size;
  std::string program;  ///< empty if unknown, as is `command`
  std::string command;
  std::optional<Seconds> at;
  bool is_certain = true;
  bool has_stalled = false;
  std::optional<Bytes> rss;
  std::optional<int> threads;
};

/// Each is rendered as one or more sentences of the explanation.
namespace finding {

struct PolicyBreached {
  std::size_t node_index;
};
struct OomKilled {
  enum class Cause { own_usage, other_jobs, node_too_small };
  std::size_t node_index;
  Cause cause;
};
struct SchedulerKilled {
  std::string resource;  ///< empty: for its swap rate
  bool is_certain = true;
  std::optional<Bytes> requested;
  std::optional<Bytes> counted;  ///< the scheduler's figure, or our measurement of it
  bool counted_own_processes = false;
};
struct LimitReached {
  Refusal refusal;
};
struct NonfatalRefusal {
  Refusal refusal;
};
/// No request would help.
struct SizeUnsatisfiable {
  enum class Reason { exceeds_node, exceeds_any_node, reservation_exceeds_any_limit };
  Refusal refusal;
  Reason reason;
};
struct VirtualSizeMostlyReserved {
  Refusal refusal;
};
struct LimitNotFromRequest {};
/// A program's own limit, or a system limit that no request sets.
struct OtherLimitReached {
  MessageKind kind;
  bool is_certain = true;
  std::optional<Bytes> java_heap;  ///< its -Xmx
  bool is_heap_sized_by_limit = false;
};
struct ProcessCrash {
  std::size_t node_index;
  std::string program;  ///< empty if unknown
  bool is_task;
  int signal;
};
struct JobFailed {
  std::optional<ProcessCrash> crash;
  bool has_own_status = false;  ///< a program exited with it, although it looks like a signal
};
struct StepFailed {
  std::size_t node_index;
  JobStep step;
};
struct MemoryCauseNotExcluded {
  enum class Reason {
    node_pressure,
    swapping,
    hidden_worker_errors,
    message_under_limit,
    near_limit,
    message,
    output_unread,
    earlier_refusal,
    refusal_without_limit,
    node_not_reported,
    not_measured,
  };
  Reason reason;
  std::optional<LimitUsage> usage;
};
struct MemoryCauseExcluded {
  bool has_message;  ///< about memory, although the kernel refused nothing
};
struct NoMemoryEvidence {};
struct RequestExceeded {
  ResourceUsage usage;
};
/// In a run without limits.
struct PredictedLimitViolation {
  LimitUsage usage;
};
struct RequestOversized {
  ResourceUsage usage;
};
struct UsageWithinRequest {
  std::optional<ResourceUsage> usage;  ///< the tightest
};
struct NotMeasured {};

}  // namespace finding

using DiagnosisFinding = std::variant<
    finding::PolicyBreached, finding::OomKilled, finding::SchedulerKilled, finding::LimitReached,
    finding::NonfatalRefusal, finding::SizeUnsatisfiable, finding::VirtualSizeMostlyReserved,
    finding::LimitNotFromRequest, finding::OtherLimitReached, finding::JobFailed,
    finding::StepFailed, finding::MemoryCauseNotExcluded, finding::MemoryCauseExcluded,
    finding::NoMemoryEvidence, finding::RequestExceeded, finding::PredictedLimitViolation,
    finding::RequestOversized, finding::UsageWithinRequest, finding::NotMeasured>;

/// Each is rendered as one note. One without members refers to the record's own figures.
namespace note {

struct PossibleRefusal {
  Refusal refusal;
};
struct AllocationRefused {
  Refusal refusal;
  std::optional<std::string> sufficient_request;
};
struct TracingUnavailable {};
struct UnreportedNodes {
  std::vector<std::string> names;
};
struct UnmeasuredNodes {
  std::vector<std::string> names;
};
struct SamplingGaps {
  std::size_t node_index;
  SamplingGap longest;
  std::int64_t count;
};
struct LowerBound {};
struct NoEpilogue {};
struct UnexplainedMessage {};
struct NearLimit {
  LimitUsage usage;
};
struct LimitDiffers {
  enum class Reason { smaller_limit, smaller_vmem, pmem_contradicts, mem_contradicts, not_applied };
  Reason reason;
};
struct NodePressure {
  std::vector<std::string> names;
};
struct SwapUsed {};
struct SteadyGrowth {
  std::size_t node_index;
  Bytes per_hour;
};
struct NodeImbalance {
  std::string fullest_node;
  Bytes fullest_per_core;
  std::string emptiest_node;
  Bytes emptiest_per_core;
};
struct ResidualProcesses {
  std::vector<std::string> names;
};
struct MappedFileShare {};
struct SummedRssExceedsRequest {};
struct QstatDiffers {
  enum class Reason { sparse_sampling, shared_pages, partly_measured, page_cache };
  Reason reason;
};

}  // namespace note

using JobNote =
    std::variant<note::PossibleRefusal, note::AllocationRefused, note::TracingUnavailable,
                 note::UnreportedNodes, note::UnmeasuredNodes, note::SamplingGaps, note::LowerBound,
                 note::NoEpilogue, note::UnexplainedMessage, note::NearLimit, note::LimitDiffers,
                 note::NodePressure, note::SwapUsed, note::SteadyGrowth, note::NodeImbalance,
                 note::ResidualProcesses, note::MappedFileShare, note::SummedRssExceedsRequest,
                 note::QstatDiffers>;

struct Diagnosis {
  Verdict verdict = Verdict::unmeasured;
  std::vector<DiagnosisFinding> findings;  ///< the most important first
  Recommendation recommendation;
  std::vector<JobNote> notes;
};

}  // namespace pbsmem

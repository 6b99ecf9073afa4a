// How near a running job is to its limits, and when its user is alerted. Pure.
#pragma once

#include <string_view>

#include "model/job_status.hpp"
#include "model/measurement.hpp"
#include "policy/usage_history.hpp"

namespace pbsmem {

/// A job's limits on one node.
struct JobLimits {
  ProcessLimits per_process;
  std::optional<Bytes> request;  ///< the node's share of mem or pmem
  std::optional<Bytes> allowance;
};

/// Sets `limits` in `status`, and the members that are derived from it.
void set_limit_usage(JobStatus& status, const JobLimits& limits, const UsagePoint& usage,
                     const UsageHistory& history);

/// The kinds of alert, as checkpoints and metrics name them.
inline constexpr std::string_view kNearLimitAlert = "near_limit";
inline constexpr std::string_view kProjectedLimitAlert = "projected_limit";
inline constexpr std::string_view kStalledAlert = "stalled";

struct LimitAlert {
  std::string_view kind;
  LimitStatus limit;
};

/// An alert whose kind is not in `sent_kinds`. An absent `walltime_limit` is unlimited.
std::optional<LimitAlert> select_limit_alert(const JobStatus& status,
                                             std::optional<Seconds> walltime_limit,
                                             const std::vector<std::string>& sent_kinds);

}  // namespace pbsmem

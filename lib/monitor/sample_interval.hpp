// Sample intervals under a CPU budget. Pure.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/time.hpp"

namespace pbsmem {

/// Shares of one core, for all of a node's jobs together.
constexpr double kPollingCpuShare = 0.003;
constexpr double kCgroupCpuShare = 0.001;
constexpr double kBurstCpuShare = 0.001;

/// No budget lengthens an interval beyond this, so a peak that lasts 5 s is always sampled.
constexpr Seconds kMaxSampleInterval = 3s;
/// The same with a cgroup, whose samples are cheap and keep the current usage fresh.
constexpr Seconds kMaxCgroupInterval = 2s;
/// The same for a job that has an allowance, so that its grace period starts in time.
constexpr Seconds kMaxEnforcedInterval = 500ms;

/// The largest share of a core that one job may use when all get `total_share`. Jobs below it keep
/// their full demand, so the costliest job is slowed first.
double compute_fair_share(std::vector<double> demands, double total_share);

/// CPU time that can be used in a burst, and refills at a share of one core.
class TokenBucket {
 public:
  TokenBucket(Seconds capacity, double refill_share)
      : capacity_(capacity), tokens_(capacity), refill_share_(refill_share) {}

  void consume_tokens(Seconds cost) { tokens_ -= cost; }
  /// Refills the bucket up to `now`; `job_count` buckets divide the share.
  bool is_empty(Instant now, int job_count = 1);

 private:
  Seconds capacity_;
  Seconds tokens_;
  double refill_share_;
  std::optional<Instant> refilled_at_;
};

/// The median of the last three costs, so that one costly sample does not slow the following ones.
class CostEstimate {
 public:
  void add_cost(Seconds cost) { costs_ = {costs_[1], costs_[2], cost}; }
  Seconds get_median() const;

 private:
  std::array<Seconds, 3> costs_{};
};

struct IntervalConstraints {
  Seconds configured = 100ms;
  Seconds desired =
      Seconds::max();  ///< shorter than `configured` while the job's activity needs it
  Seconds longest = kMaxSampleInterval;
  double cpu_share = kPollingCpuShare;
  int job_count = 1;
  /// From one interval to the next, up to `configured`. Longer ones at most double.
  double short_growth_factor = 2;
};

/// Chooses the time between one job's samples.
class SampleIntervalController {
 public:
  /// Records a sample's cost. After a short interval the intervals lengthen gradually.
  Seconds compute_next_interval(Instant now, Seconds cost, const IntervalConstraints& constraints);
  Seconds get_typical_sample_cost() const { return cost_.get_median(); }

 private:
  Seconds interval_ = 1ms;
  CostEstimate cost_;
  TokenBucket burst_budget_{60ms, kBurstCpuShare};
};

}  // namespace pbsmem

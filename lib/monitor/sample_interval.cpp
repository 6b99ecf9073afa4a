#include "monitor/sample_interval.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {

double compute_fair_share(std::vector<double> demands, double total_share) {
  std::ranges::sort(demands);
  double remaining_share = total_share;
  for (std::size_t index = 0; index < demands.size(); ++index) {
    const double equal_share = remaining_share / static_cast<double>(demands.size() - index);
    if (demands[index] > equal_share) return equal_share;
    remaining_share -= demands[index];
  }
  return remaining_share + (demands.empty() ? 0 : demands.back());
}

bool TokenBucket::is_empty(Instant now, int job_count) {
  const Seconds elapsed = now - std::exchange(refilled_at_, now).value_or(now);
  tokens_ = std::min(capacity_, tokens_ + elapsed * refill_share_ / job_count);
  return tokens_ <= 0s;
}

Seconds CostEstimate::get_median() const {
  const auto [first, second, third] = costs_;
  return std::max(std::min(first, second), std::min(std::max(first, second), third));
}

Seconds SampleIntervalController::compute_next_interval(Instant now, Seconds cost,
                                                        const IntervalConstraints& constraints) {
  constexpr double kMaxBurstShare = 0.04;
  // The event loop also serves the hooks.
  constexpr double kMaxSteadyShare = 0.5;
  cost_.add_cost(cost);
  const Seconds typical_cost = cost_.get_median();
  const Seconds steady_interval =
      std::max({constraints.configured, typical_cost / kMaxSteadyShare,
                std::min(typical_cost / constraints.cpu_share, constraints.longest)});
  const bool is_short = interval_ * constraints.short_growth_factor <= constraints.configured;
  const double growth_factor = is_short ? constraints.short_growth_factor : 2;
  const Seconds burst_interval = std::max(std::min(constraints.desired, interval_ * growth_factor),
                                          typical_cost / kMaxBurstShare);
  if (interval_ < steady_interval)
    burst_budget_.consume_tokens(cost * (1 - interval_ / steady_interval));
  interval_ = burst_budget_.is_empty(now, constraints.job_count)
                  ? steady_interval
                  : std::min(burst_interval, steady_interval);
  return interval_;
}

}  // namespace pbsmem

#include "policy/alert.hpp"

#include <algorithm>
#include <cmath>

#include "model/record_queries.hpp"

namespace pbsmem {
namespace {

constexpr double kNearLimitShare = 0.9;
constexpr Seconds kMaxProjection = std::chrono::years(1);

/// Most jobs grow steadily while they load their input, so short growth is extrapolated only from
/// half of the limit, and longer growth only 10 times as far as it has lasted.
bool is_projection_reliable(const LimitStatus& limit, Seconds time_to_limit) {
  const Seconds duration = limit.growth_duration;
  return (duration >= 15s && limit.get_used_share() >= 0.5) ||
         (duration >= 1min && time_to_limit <= duration * 10) || duration >= 10min;
}

}  // namespace

void set_limit_usage(JobStatus& status, const JobLimits& limits, const UsagePoint& usage,
                     const UsageHistory& history) {
  const auto add_limit = [&](const char* name, std::optional<Bytes> size,
                             Bytes UsagePoint::* figure) {
    if (!size || *size <= 0_B) return;
    LimitStatus& limit = status.limits.emplace_back(name, *size, usage.*figure);
    const UsageTrend trend = history.estimate_trend(figure).value_or(UsageTrend{});
    if (trend.steady_duration > 0s && trend.bytes_per_second > 0) {
      const auto headroom = static_cast<double>(std::max(*size - limit.used, 0_B).count());
      const Seconds time_to_limit(std::round(headroom / trend.bytes_per_second));
      if (time_to_limit <= kMaxProjection) {
        limit.time_to_limit = time_to_limit;
        limit.growth_duration = trend.steady_duration;
        status.time_to_limit =
            std::min(status.time_to_limit.value_or(time_to_limit), time_to_limit);
      }
    }
    if (limit.get_used_share() > status.limit_used_share) {
      status.nearest_limit = name;
      status.nearest_limit_size = size;
      status.limit_used_share = limit.get_used_share();
    }
  };
  add_limit("address_space", limits.per_process.address_space, &UsagePoint::largest_vmem);
  add_limit("data", limits.per_process.data, &UsagePoint::largest_data);
  add_limit("allowance", limits.allowance, &UsagePoint::unreclaimable);
  add_limit("request", limits.request, &UsagePoint::rss);
}

std::optional<LimitAlert> select_limit_alert(const JobStatus& status,
                                             std::optional<Seconds> walltime_limit,
                                             const std::vector<std::string>& sent_kinds) {
  if (std::ranges::contains(sent_kinds, kNearLimitAlert)) return std::nullopt;
  const Seconds time_left = walltime_limit.value_or(Seconds::max()) - status.elapsed;
  std::optional<LimitAlert> projected;
  for (const LimitStatus& limit : status.limits) {
    // A JVM sizes its reservations to this limit.
    if (limit.name == "address_space" && is_java({.name = status.command})) continue;
    if (limit.get_used_share() >= kNearLimitShare) return LimitAlert{kNearLimitAlert, limit};
    const auto& time = limit.time_to_limit;
    if (time && *time < time_left && is_projection_reliable(limit, *time) &&
        (!projected || time < projected->limit.time_to_limit)) {
      projected = {kProjectedLimitAlert, limit};
    }
  }
  return std::ranges::contains(sent_kinds, kProjectedLimitAlert) ? std::nullopt : projected;
}

}  // namespace pbsmem

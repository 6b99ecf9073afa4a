// The recent memory use of a job, and its trend. Pure.
#pragma once

#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace pbsmem {

struct UsagePoint {
  Seconds elapsed{};
  Bytes rss;
  Bytes unreclaimable;
  Bytes largest_vmem;
  Bytes largest_data;
};

struct UsageTrend {
  double bytes_per_second = 0;
  Seconds steady_duration{};  ///< how long a straight line has fitted; 0 if none does
};

/// Keeps 32 points at least 1 s apart, and 32 at least 30 s apart.
class UsageHistory {
 public:
  bool is_point_due(Seconds elapsed) const;
  void add_point(const UsagePoint& point);

  /// The least-squares slope over the shortest window that a line fits, so that growth in steps is
  /// averaged, and a change of rate shows soon. Absent until there are 3 points.
  std::optional<UsageTrend> estimate_trend(Bytes UsagePoint::* figure) const;

 private:
  std::vector<UsagePoint> fine_points_;
  std::vector<UsagePoint> coarse_points_;
};

}  // namespace pbsmem

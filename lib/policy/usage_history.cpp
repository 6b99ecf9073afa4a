#include "policy/usage_history.hpp"

#include <cmath>
#include <ranges>

namespace pbsmem {
namespace {

constexpr std::size_t kMaxPointCount = 32;
constexpr Seconds kFineInterval = 1s;
constexpr Seconds kCoarseInterval = 30s;
/// A staircase of 5 equal steps reaches it, and its slope is then within 5%.
constexpr double kMinSteadyRSquared = 0.95;

/// Simple linear regression, over points that are added one at a time.
class LinearFit {
 public:
  void add_point(double x, double y) {
    ++count_;
    sum_x_ += x;
    sum_y_ += y;
    sum_xx_ += x * x;
    sum_xy_ += x * y;
    sum_yy_ += y * y;
  }
  double get_slope() const { return get_covariance() / get_x_variance(); }
  bool has_linear_trend() const {
    const double y_variance = sum_yy_ * count_ - sum_y_ * sum_y_;
    return y_variance > 0 && get_covariance() * get_covariance() >=
                                 kMinSteadyRSquared * get_x_variance() * y_variance;
  }

 private:
  // Both are scaled by the squared count.
  double get_covariance() const { return sum_xy_ * count_ - sum_x_ * sum_y_; }
  double get_x_variance() const { return sum_xx_ * count_ - sum_x_ * sum_x_; }

  double count_ = 0;
  double sum_x_ = 0;
  double sum_y_ = 0;
  double sum_xx_ = 0;
  double sum_xy_ = 0;
  double sum_yy_ = 0;
};

void append_point_with_eviction(std::vector<UsagePoint>& points, const UsagePoint& point) {
  if (points.size() == kMaxPointCount) points.erase(points.begin());
  points.push_back(point);
}

}  // namespace

bool UsageHistory::is_point_due(Seconds elapsed) const {
  return fine_points_.empty() || elapsed - fine_points_.back().elapsed >= kFineInterval;
}

void UsageHistory::add_point(const UsagePoint& point) {
  append_point_with_eviction(fine_points_, point);
  if (coarse_points_.empty() || point.elapsed - coarse_points_.back().elapsed >= kCoarseInterval) {
    append_point_with_eviction(coarse_points_, point);
  }
}

std::optional<UsageTrend> UsageHistory::estimate_trend(Bytes UsagePoint::* figure) const {
  if (fine_points_.size() < 3) return std::nullopt;
  const UsagePoint& latest = fine_points_.back();
  UsageTrend trend;
  for (const std::vector<UsagePoint>* points : {&fine_points_, &coarse_points_}) {
    LinearFit fit;
    std::size_t count = 0;
    for (const UsagePoint& point : *points | std::views::reverse) {
      const Seconds age = latest.elapsed - point.elapsed;
      fit.add_point(-age.count(), static_cast<double>((point.*figure - latest.*figure).count()));
      // The windows have 8, 16, 24 and 32 points, or all that there are.
      ++count;
      if (count < 3 || (count % 8 != 0 && count != points->size())) continue;
      const double slope = fit.get_slope();
      if (points == &fine_points_ && count <= 8) trend.bytes_per_second = slope;
      if (!fit.has_linear_trend()) continue;
      if (trend.steady_duration == 0s) trend.bytes_per_second = slope;
      if (std::abs(slope - trend.bytes_per_second) <= std::abs(slope) / 4) {
        trend.steady_duration = std::max(trend.steady_duration, age);
      }
    }
  }
  return trend;
}

}  // namespace pbsmem

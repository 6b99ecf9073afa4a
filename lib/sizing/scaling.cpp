#include "sizing/scaling.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <vector>

namespace pbsmem {
namespace {

constexpr std::size_t kMinPointCount = 3;
/// Exponents are searched in hundredths.
constexpr int kMinExponent = 40;
constexpr int kMaxExponent = 330;
/// Three points fit some exponent exactly, so they are evidence only for one of these.
constexpr std::array kCommonExponents{50, 100, 150, 200, 300};
/// Multiples of compute_tolerance(). The smallest at which a model fits is used.
constexpr std::array kToleranceFactors{1.0, 2.0, 4.0, 8.0};
/// The top of the range becomes the request, so a wider range is no prediction.
constexpr double kMaxRangeRatio = 2.5;

struct PowerLawFit {
  int exponent = 0;
  double baseline = 0;
  double estimate = 0;
  double estimate_error = 0;  ///< for independent errors of one tolerance at each point
  double max_residual = 0;    ///< in tolerances
};

/// The difference in peak, in bytes, between identical runs of a deterministic program.
double compute_tolerance(Bytes memory) {
  return static_cast<double>((memory / 200 + 1_MiB).count());
}

/// Weighted least squares on the powers of size / `target_size`, which is 1 at the target.
PowerLawFit fit_power_law(const ScalingPoints& points, double target_size, int exponent) {
  const auto compute_power = [&](double size) {
    return std::pow(size / target_size, exponent / 100.0);
  };
  double total_weight = 0;
  double mean_power = 0;
  double mean_memory = 0;
  for (const auto& [size, memory] : points) {
    const double weight = std::pow(compute_tolerance(memory), -2);
    total_weight += weight;
    mean_power += weight / total_weight * (compute_power(size) - mean_power);
    mean_memory += weight / total_weight * (static_cast<double>(memory.count()) - mean_memory);
  }
  double variance = 0;
  double covariance = 0;
  for (const auto& [size, memory] : points) {
    const double weight = std::pow(compute_tolerance(memory), -2);
    const double deviation = compute_power(size) - mean_power;
    variance += weight * deviation * deviation;
    covariance += weight * deviation * (static_cast<double>(memory.count()) - mean_memory);
  }
  const double coefficient = variance > 0 ? std::max(0.0, covariance / variance) : 0;
  PowerLawFit fit{.exponent = exponent, .baseline = mean_memory - coefficient * mean_power};
  fit.estimate = fit.baseline + coefficient;
  fit.estimate_error = std::sqrt(1 / total_weight + std::pow(1 - mean_power, 2) / variance);
  for (const auto& [size, memory] : points) {
    const double residual =
        fit.baseline + coefficient * compute_power(size) - static_cast<double>(memory.count());
    fit.max_residual = std::max(fit.max_residual, std::abs(residual) / compute_tolerance(memory));
  }
  return fit;
}

Bytes clamp_to_bytes(double count) {
  return Bytes(
      static_cast<std::int64_t>(std::clamp(count, 0.0, static_cast<double>(kMaxSize.count()))));
}

}  // namespace

std::expected<ScalingEstimate, ScalingError> extrapolate_memory(const ScalingPoints& points,
                                                                double target_size) {
  if (points.size() < kMinPointCount) return std::unexpected(ScalingError::too_few_sizes);
  std::vector<PowerLawFit> fits;
  for (int exponent = kMinExponent; exponent <= kMaxExponent; ++exponent) {
    fits.push_back(fit_power_law(points, target_size, exponent));
  }
  std::ranges::stable_sort(fits, {}, &PowerLawFit::max_residual);
  const auto [smallest, largest] = std::ranges::minmax(points | std::views::values);

  for (const double factor : kToleranceFactors) {
    const double tolerance = factor * compute_tolerance(smallest);
    // A baseline well below 0 means growth that starts late, which no power law describes.
    auto accepted_fits = fits | std::views::filter([&](const PowerLawFit& fit) {
                           return fit.max_residual <= factor && fit.baseline >= -4 * tolerance;
                         });
    auto best = std::ranges::find_if(accepted_fits, [](const PowerLawFit& fit) {
      return std::ranges::contains(kCommonExponents, fit.exponent);
    });
    if (best == accepted_fits.end() && points.size() > kMinPointCount) best = accepted_fits.begin();
    if (best == accepted_fits.end()) continue;

    double lower = best->estimate;
    double upper = best->estimate;
    for (const PowerLawFit& fit : accepted_fits) {
      // A fit that has used up the tolerance leaves none for measurement error.
      const double error = fit.estimate_error * (factor - fit.max_residual);
      lower = std::min(lower, fit.estimate - error);
      upper = std::max(upper, fit.estimate + error);
    }
    if (!std::isfinite(best->estimate_error) || !(upper <= kMaxRangeRatio * lower)) {
      return std::unexpected(ScalingError::range_too_wide);
    }
    const bool is_constant = largest - smallest <= clamp_to_bytes(2 * tolerance);
    return ScalingEstimate{is_constant ? 0 : best->exponent / 100.0, clamp_to_bytes(best->baseline),
                           clamp_to_bytes(best->estimate), clamp_to_bytes(lower),
                           clamp_to_bytes(upper)};
  }
  return std::unexpected(ScalingError::no_fit);
}

}  // namespace pbsmem

#include "sizing/prediction.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

namespace pbsmem {
namespace {

/// The probability that the next size exceeds the bound, if the tail model holds.
constexpr double kExceedanceProbability = 0.04;
/// The tail's scale before any spread is seen. It has the weight of one observation. After one run
/// these give margins of 1.88 and 1.1.
constexpr double kPriorTailScale = 0.25;
constexpr double kPriorTailScaleAtEqualSize = 0.037;
constexpr std::size_t kMaxTailCount = 10;
/// A peak is measured to within 2%.
constexpr double kMinMargin = 1.02;
/// A small test run beside a real one looks like a very heavy tail. Above this margin, a failure
/// and a doubled request cost less than the unused memory.
constexpr double kMaxMargin = 2;
/// Growth of the maximum over this many latest runs, or over the later half of fewer, is expected
/// to repeat, up to kMaxGrowth. A few runs do not show a slow trend under noise.
constexpr std::size_t kGrowthRunCount = 15;
constexpr double kMaxGrowth = 1.15;

/// The next of n exchangeable sizes is the largest with probability 1 / (n + 1). With a Pareto
/// tail, it then exceeds m x the previous maximum with probability m^(-1 / scale). The scale is
/// Hill's estimator, shrunk towards the prior.
double compute_tail_margin(std::vector<Bytes> sizes, double prior_scale) {
  std::ranges::sort(sizes, std::greater{});
  const std::size_t tail_count = std::min(sizes.size() / 2, kMaxTailCount);
  double log_excess = prior_scale;
  for (std::size_t i = 0; i < tail_count; ++i) log_excess += std::log(sizes[i] / sizes[tail_count]);
  const double scale = log_excess / static_cast<double>(tail_count + 1);
  return std::pow(kExceedanceProbability * static_cast<double>(sizes.size() + 1), -scale);
}

double compute_recent_growth(std::span<const Bytes> sizes) {
  const std::size_t recent_count = std::min(kGrowthRunCount, sizes.size() / 2);
  const Bytes earlier_maximum = std::ranges::max(sizes.first(sizes.size() - recent_count));
  return std::min(kMaxGrowth, std::ranges::max(sizes) / earlier_maximum);
}

}  // namespace

Bytes predict_size(std::span<const Bytes> sizes, ProblemSizes problem_sizes) {
  sizes = sizes.last(std::min(sizes.size(), kPredictionWindow));
  std::vector<Bytes> known_sizes(sizes.begin(), sizes.end());
  std::erase_if(known_sizes, [](Bytes size) { return size <= 0_B; });
  if (known_sizes.empty()) return 0_B;
  const double prior_scale =
      problem_sizes == ProblemSizes::equal ? kPriorTailScaleAtEqualSize : kPriorTailScale;
  const double margin = std::max(compute_tail_margin(known_sizes, prior_scale),
                                 kMinMargin * compute_recent_growth(known_sizes));
  return multiply_bytes_saturating(std::ranges::max(known_sizes), std::min(margin, kMaxMargin));
}

Bytes round_prediction_up(Bytes size) {
  const Bytes step = size <= 1000_MiB    ? 10_MiB
                     : size <= 16000_MiB ? 100_MiB
                     : size <= 64_GiB    ? 512_MiB
                                         : 1_GiB;
  return std::max(100_MiB, step * ((size.count() - 1) / step.count() + 1));
}

}  // namespace pbsmem

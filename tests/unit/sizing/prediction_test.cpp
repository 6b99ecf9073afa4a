#include "sizing/prediction.hpp"

#include <cmath>
#include <random>
#include <vector>

#include "sizing/scaling.hpp"
#include "support/catch.hpp"

namespace pbsmem {
namespace {

TEST_CASE("the predicted margin follows the count, spread and growth of sizes", "[prediction]") {
  CHECK(predict_size({}) == 0_B);
  std::vector sizes{1_GiB};
  CHECK(predict_size(sizes) / 1_GiB == Approx(1.88).margin(0.01));
  CHECK(predict_size(std::vector{10_MiB, 10_GiB}) == 20_GiB);
  sizes.assign(50, 1_GiB);
  CHECK(predict_size(sizes) / 1_GiB == Approx(1.02));
  sizes.push_back(1100_MiB);
  CHECK(predict_size(sizes) > 1200_MiB);
  CHECK(predict_size(std::vector{1_GiB, 300_MiB, 500_MiB, 200_MiB}) >
        predict_size(std::vector(4, 1_GiB)));
  sizes.insert(sizes.end(), kPredictionWindow, 100_MiB);
  CHECK(predict_size(sizes) / 100_MiB == Approx(1.02));
}

TEST_CASE("a noisy power law is extrapolated within its range", "[scaling]") {
  const double exponent = GENERATE(1.0, 1.5, 2.0, 3.0);
  const auto compute_memory = [exponent](double size) {
    return 50_MiB + (600_MiB).scale_bytes(std::pow(size / 6000, exponent));
  };
  std::mt19937 generator(1);
  for (int trial = 0; trial < 5; ++trial) {
    ScalingPoints points;
    for (const double size : {2000, 4000, 6000}) {
      points[size] = compute_memory(size) + 1_KiB * static_cast<std::int64_t>(generator() % 2000);
    }
    const auto result = extrapolate_memory(points, 20000);
    REQUIRE(result);
    CHECK(result->exponent == exponent);
    CHECK(result->estimate / compute_memory(20000) == Approx(1).margin(0.03));
    CHECK(result->lower < compute_memory(20000));
    CHECK(result->upper > compute_memory(20000));
  }
}

TEST_CASE("extrapolation is declined where the points do not support it", "[scaling]") {
  const auto [points, expected_error] = GENERATE(table<ScalingPoints, ScalingError>({
      {{{1, 100_MiB}, {2, 200_MiB}}, ScalingError::too_few_sizes},
      {{{1, 100_MiB}, {2, 900_MiB}, {3, 300_MiB}}, ScalingError::no_fit},
      {{{1, 900_MiB}, {2, 600_MiB}, {3, 300_MiB}}, ScalingError::no_fit},
      {{{1, 100_MiB}, {2, 400_MiB}, {3, 410_MiB}}, ScalingError::no_fit},
      {{{1, 100_MiB}, {2, 100_MiB}, {3, 100_MiB}, {4, 900_MiB}}, ScalingError::no_fit},
      {{{1, 50_MiB}, {2, 51_MiB}, {3, 52_MiB}}, ScalingError::range_too_wide},
      {{{1, 50_MiB}, {2, 50_MiB}, {3, 50_MiB}}, ScalingError::range_too_wide},
  }));
  CHECK(extrapolate_memory(points, 100).error_or(ScalingError{-1}) == expected_error);
}

}  // namespace
}  // namespace pbsmem

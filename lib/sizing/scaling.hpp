// Extrapolating memory from runs at several problem sizes. Pure.
#pragma once

#include <expected>
#include <map>

#include "base/bytes.hpp"

namespace pbsmem {

/// The largest memory that was measured at each problem size. Problem sizes are positive.
using ScalingPoints = std::map<double, Bytes>;

/// A fit of memory = baseline + coefficient x size^exponent, evaluated at one size.
struct ScalingEstimate {
  double exponent = 0;  ///< 0 if memory does not grow
  Bytes baseline;
  Bytes estimate;
  /// The range over every exponent that fits, widened by the extrapolated measurement error.
  Bytes lower;
  Bytes upper;
};

enum class ScalingError {
  too_few_sizes,   ///< under 3
  no_fit,          ///< the points follow no power law
  range_too_wide,  ///< the sizes are too small, or too close together, for the target
};

std::expected<ScalingEstimate, ScalingError> extrapolate_memory(const ScalingPoints& points,
                                                                double target_size);

}  // namespace pbsmem

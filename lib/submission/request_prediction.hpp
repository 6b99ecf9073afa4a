// The request that earlier runs predict for a job, and findings on its current request. Pure.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sizing/recommendation.hpp"
#include "sizing/scaling.hpp"
#include "submission/finding.hpp"
#include "submission/past_runs.hpp"

namespace pbsmem {

/// How the job's own request compares with the predicted one, where no finding says so.
enum class RequestCoverage {
  unknown,
  with_margin,     ///< it is at least the predicted request
  without_margin,  ///< it covers the earlier runs, and is below the predicted request
};

struct RequestPrediction {
  Recommendation recommendation;  ///< has no request if the runs support none
  std::size_t run_count = 0;      ///< of the runs that it is based on
  std::optional<Bytes> peak;      ///< the largest of those runs, or the extrapolated one
  std::optional<ScalingEstimate> scaling;
  std::vector<JobFinding> findings;
  RequestCoverage coverage = RequestCoverage::unknown;
};

/// `runs` are oldest first. With a `problem_size`, each of them has one.
RequestPrediction predict_request(const PlannedJob& job, const std::vector<HistoricalRun>& runs,
                                  std::optional<double> problem_size);

}  // namespace pbsmem

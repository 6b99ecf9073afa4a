#include "submission/request_prediction.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <ranges>

#include "base/text.hpp"
#include "model/record_queries.hpp"
#include "sizing/prediction.hpp"
#include "submission/past_advice.hpp"
#include "submission/run_sample.hpp"

namespace pbsmem {
namespace {

/// A smaller saving is not worth a warning.
constexpr Bytes kMinUnusedSize = 1_GiB;
/// Above the top of an extrapolation's range. It equals the margin of a size that was run once.
constexpr double kExtrapolationMargin = 1.1;
/// So many complete runs of the current script replace those of its earlier versions.
constexpr std::ptrdiff_t kMinCurrentRunCount = 3;

bool is_outdated(const HistoricalRun* run) {
  return run->script_version == ScriptVersion::outdated;
}

/// Runs with a problem size are all kept, since the size may be written in the script.
std::vector<RunSample> select_samples(const PlannedJob& job, const std::vector<HistoricalRun>& runs,
                                      bool has_problem_size) {
  std::vector<RunSample> samples;
  samples.reserve(runs.size());
  for (const HistoricalRun& run : runs) samples.push_back(make_sample(run, job));
  const auto current_count = std::ranges::count_if(samples, [](const RunSample& sample) {
    return is_complete(sample) && sample.run->script_version == ScriptVersion::current;
  });
  if (!has_problem_size && current_count >= kMinCurrentRunCount) {
    std::erase_if(samples, [](const RunSample& sample) { return is_outdated(sample.run); });
  }
  return samples;
}

bool has_script_changed(const std::vector<HistoricalRun>& runs) {
  const auto has_version = [&runs](ScriptVersion version) {
    return std::ranges::contains(runs, version, &HistoricalRun::script_version);
  };
  return has_version(ScriptVersion::outdated) && !has_version(ScriptVersion::current);
}

bool has_larger_memory_resource(const Request& request, const Request& other) {
  return std::ranges::any_of(kMemoryResources, [&](const MemoryResource& resource) {
    return request.*resource.size > other.*resource.size;
  });
}

RequestCoverage compute_coverage(const Request& request, const Request& predicted,
                                 const ResourceSizes& used) {
  RequestCoverage coverage = RequestCoverage::unknown;
  for (const auto& [member, resource] : std::views::zip(kSizeMembers, kMemoryResources)) {
    const auto requested = request.*resource.size;
    if (!requested || used.*member == 0_B) continue;
    if (*requested < used.*member) return RequestCoverage::unknown;
    coverage =
        std::max(coverage, requested < predicted.*resource.size ? RequestCoverage::without_margin
                                                                : RequestCoverage::with_margin);
  }
  return coverage;
}

/// A run that did not complete counts only where it is above every one that did.
ResourceSizes predict_sizes(const std::vector<RunSample>& samples, ProblemSizes problem_sizes) {
  ResourceSizes complete_maximum;
  for (const RunSample& sample : samples | std::views::filter(is_complete)) {
    update_max_sizes(complete_maximum, sample.sizes);
  }
  ResourceSizes sizes;
  for (const auto member : kSizeMembers) {
    if (complete_maximum.*member == 0_B) continue;
    std::vector<Bytes> series;
    for (const RunSample& sample : samples) {
      if (is_complete(sample) || sample.sizes.*member > complete_maximum.*member) {
        series.push_back(sample.sizes.*member);
      }
    }
    sizes.*member = predict_size(series, problem_sizes);
  }
  return sizes;
}

ScalingPoints collect_scaling_points(const std::vector<RunSample>& samples, const auto& get_size) {
  ScalingPoints points;
  for (const RunSample& sample : samples | std::views::filter(is_complete)) {
    if (!(sample.run->record.problem_size > 0)) continue;
    Bytes& point = points[*sample.run->record.problem_size];
    point = std::max<Bytes>(point, get_size(sample));
  }
  return points;
}

std::string_view explain_scaling_error(ScalingError error) {
  switch (error) {
    case ScalingError::too_few_sizes:
      return "that takes complete runs at 3 sizes, given by pbsmem run --size or PBSMEM_SIZE";
    case ScalingError::no_fit:
      return "the peaks of the earlier runs follow no power of the size; run at more sizes";
    case ScalingError::range_too_wide: break;
  }
  return "the earlier runs are too small or too alike to tell the growth; run at a larger size";
}

ResourceSizes extrapolate_sizes(const std::vector<RunSample>& samples, double problem_size,
                                RequestPrediction& prediction) {
  const ScalingPoints peaks =
      collect_scaling_points(samples, [](const RunSample& sample) { return sample.peak; });
  const auto scaling = extrapolate_memory(peaks, problem_size);
  if (!scaling) {
    prediction.findings.push_back({"cannot_extrapolate", FindingSeverity::warning,
                                   fmt::format("No prediction for size {}: {}.", problem_size,
                                               explain_scaling_error(scaling.error()))});
    return {};
  }
  prediction.scaling = *scaling;
  prediction.peak = scaling->estimate;
  ResourceSizes sizes;
  for (const auto member : kSizeMembers) {
    const ScalingPoints points = collect_scaling_points(
        samples, [member](const RunSample& sample) { return sample.sizes.*member; });
    const Bytes largest = points.rbegin()->second;
    if (largest == 0_B) continue;
    // A resource with no fit of its own, or a constant reservation, still grows with the peak.
    const auto own_scaling = extrapolate_memory(points, problem_size);
    const Bytes largest_peak = std::max(peaks.rbegin()->second, 1_B);
    const Bytes growth =
        multiply_bytes_saturating(scaling->upper - std::min(scaling->upper, largest_peak),
                                  std::min(1.0, largest / largest_peak));
    sizes.*member = own_scaling && own_scaling->exponent > 0 ? own_scaling->upper
                    : own_scaling ? add_bytes_saturating(largest, growth)
                                  : multiply_bytes_saturating(
                                        largest, std::max(1.0, scaling->upper / largest_peak));
    sizes.*member = multiply_bytes_saturating(sizes.*member, kExtrapolationMargin);
  }
  return sizes;
}

JobFinding make_memory_failure_finding(const HistoricalRun& run, const std::string& advice) {
  const Record& record = run.record;
  const std::string cause = record.explanation.empty() ? "" : " " + record.explanation.front();
  const bool is_certain = !advice.empty() && !is_outdated(&run);
  return {"last_run_died", is_certain ? FindingSeverity::error : FindingSeverity::warning,
          fmt::format("Job {} died of memory on {:%F} with no less than this request.{}{}",
                      record.job_id,
                      fmt::gmtime(record.end_time.value_or(WallTime()).time_since_epoch().count()),
                      cause, advice.empty() ? "" : fmt::format(" Ask for at least {}.", advice))};
}

/// recommend_request() takes size / kMargin for the need when it meets the limit of a node or a
/// queue. There the predicted margin is replaced by kMargin, so that it sees the real need.
Recommendation recommend_request_within_limits(const PlannedJob& job, ResourceSizes sizes,
                                               const ResourceSizes& used,
                                               const ResourceSizes& floor) {
  update_max_sizes(sizes, floor);
  Recommendation recommendation = recommend_request(job, sizes);
  bool is_limited = !recommendation.next_request || !recommendation.queue.empty();
  const ResourceSizes result = get_requested_sizes(recommendation.next_request.value_or(Request()));
  for (const auto member : kSizeMembers) {
    is_limited |= result.*member > 0_B && result.*member < sizes.*member;
    if (sizes.*member == 0_B) continue;
    sizes.*member = std::max(floor.*member, multiply_bytes_saturating(used.*member, kMargin));
  }
  return is_limited ? recommend_request(job, sizes) : recommendation;
}

/// `used` is what the runs needed, without margin. `is_fatal`: a run died with this request.
void compare_with_request(const Request& request, const ResourceSizes& used, bool is_fatal,
                          RequestPrediction& prediction) {
  const Recommendation& recommendation = prediction.recommendation;
  const auto run_count = static_cast<std::int64_t>(prediction.run_count);
  const std::string basis = prediction.scaling
                                ? "the extrapolation needs"
                                : format_count(run_count, "earlier run") + " needed up to";
  const std::string advice =
      recommendation.request ? fmt::format(" Ask for {}.", *recommendation.request) : "";
  for (const auto& [member, resource] : std::views::zip(kSizeMembers, kMemoryResources)) {
    const auto requested = request.*resource.size;
    if (!requested || used.*member == 0_B) continue;
    const Bytes predicted =
        (recommendation.next_request.value_or(request).*resource.size).value_or(*requested);
    const bool is_too_small = used.*member > *requested;
    if (!is_too_small && (predicted > *requested / 2 || *requested - predicted < kMinUnusedSize)) {
      continue;
    }
    prediction.findings.push_back(
        {is_too_small ? "request_too_small" : "mostly_unused",
         is_too_small && is_fatal ? FindingSeverity::error : FindingSeverity::warning,
         fmt::format("{}={} would be {}: {} {}.{}", resource.name, format_qsub_size(*requested),
                     is_too_small ? "too small" : "mostly unused", basis,
                     format_bytes(used.*member), advice)});
  }
}

}  // namespace

RequestPrediction predict_request(const PlannedJob& job, const std::vector<HistoricalRun>& runs,
                                  std::optional<double> problem_size) {
  std::vector<RunSample> samples = select_samples(job, runs, problem_size.has_value());
  std::vector<const HistoricalRun*> deaths = list_unresolved_runs(samples, RunOutcome::died);
  std::vector<const HistoricalRun*> unbounded =
      list_unresolved_runs(samples, RunOutcome::unbounded);
  for (auto* unresolved_runs : {&deaths, &unbounded}) {
    std::erase_if(*unresolved_runs, [&](const HistoricalRun* run) {
      return problem_size && run->record.problem_size > problem_size;
    });
  }
  const auto keep_if_any_complete = [&samples](const auto& is_kept) {
    const bool has_any = std::ranges::any_of(
        samples, [&](const RunSample& sample) { return is_complete(sample) && is_kept(sample); });
    if (has_any) std::erase_if(samples, std::not_fn(is_kept));
    return has_any;
  };
  const bool has_same_cores = keep_if_any_complete(
      [&job](const RunSample& sample) { return has_planned_cores(sample.run->record, job); });
  // A problem below every measured one needs no more than the smallest of them.
  const ScalingPoints measured = collect_scaling_points(samples, std::mem_fn(&RunSample::peak));
  if (problem_size && !measured.empty())
    problem_size = std::max(*problem_size, measured.begin()->first);
  const bool needs_extrapolation =
      problem_size && !keep_if_any_complete([&](const RunSample& sample) {
        return sample.run->record.problem_size == problem_size;
      });

  RequestPrediction prediction;
  ResourceSizes used;
  ResourceSizes sizes;
  if (needs_extrapolation) {
    used = sizes = extrapolate_sizes(samples, *problem_size, prediction);
    for (const auto member : kSizeMembers) {
      if (const auto& fit = prediction.scaling)
        used.*member =
            (sizes.*member).scale_bytes(fit->estimate / fit->upper / kExtrapolationMargin);
    }
  } else {
    sizes = predict_sizes(samples, problem_size ? ProblemSizes::equal : ProblemSizes::unknown);
    for (const RunSample& sample : samples | std::views::filter(is_complete)) {
      update_max_sizes(used, sample.sizes);
      prediction.peak = std::max(prediction.peak.value_or(0_B), sample.peak);
    }
  }
  if (prediction.peak) prediction.run_count = std::ranges::count_if(samples, is_complete);
  for (const auto member : kSizeMembers) {
    if (sizes.*member > 0_B) sizes.*member = round_prediction_up(sizes.*member);
  }

  if (prediction.peak && !has_same_cores) {
    prediction.findings.push_back(
        {"different_core_count", FindingSeverity::warning,
         fmt::format("No earlier run completed with {}, so the prediction is approximate.",
                     format_count(count_planned_cores(job), "core"))});
  }
  const bool is_changed = has_script_changed(runs) && (prediction.peak || !deaths.empty());
  if (is_changed) {
    prediction.findings.push_back(
        {"script_changed", FindingSeverity::warning,
         "The script's commands have changed since its earlier runs, so the prediction holds only "
         "if their need for memory has not."});
  }
  // Where the need is unknown, no size is lowered. A request that was raised together with an edit
  // shows that the user expects a larger need.
  const bool is_need_unknown =
      !has_same_cores || !deaths.empty() || !unbounded.empty() ||
      (is_changed && !problem_size &&
       has_larger_memory_resource(job.request, runs.back().record.request));
  ResourceSizes floor = is_need_unknown ? get_requested_sizes(job.request) : ResourceSizes();
  for (const HistoricalRun* run : deaths) {
    update_max_sizes(floor, get_requested_sizes(get_suggested_request(run->record)));
  }
  std::vector<const HistoricalRun*> repeated_deaths = deaths;
  std::erase_if(repeated_deaths, [&job](const HistoricalRun* run) {
    return !is_repeat_of_failed_request(job.request, run->record);
  });
  // A size that no resource of this request bounds could be anything above the measured one.
  const bool is_mem_unknown =
      !job.request.mem && !job.request.pmem && !(deaths.empty() && unbounded.empty());
  if (is_mem_unknown) sizes.mem = 0_B;

  if (prediction.peak || (!needs_extrapolation && !deaths.empty())) {
    prediction.recommendation = recommend_request_within_limits(job, sizes, used, floor);
  }
  if (repeated_deaths.empty()) {
    const bool is_fatal = std::ranges::any_of(samples, [&job](const RunSample& sample) {
      return sample.outcome == RunOutcome::died && !is_outdated(sample.run) &&
             is_repeat_of_failed_request(job.request, sample.run->record);
    });
    const std::size_t finding_count = prediction.findings.size();
    compare_with_request(job.request, used, is_fatal, prediction);
    if (const auto& predicted = prediction.recommendation.next_request;
        predicted && !is_need_unknown && prediction.findings.size() == finding_count) {
      prediction.coverage = compute_coverage(job.request, *predicted, used);
    }
    return prediction;
  }
  // The reports' advice saw the refused size, and may add cores.
  const std::string advice = merge_suggested_requests(
      repeated_deaths |
      std::views::transform([](const HistoricalRun* run) { return &run->record; }) |
      std::ranges::to<std::vector>());
  if (!prediction.scaling) {
    prediction.recommendation = {};
    if (!advice.empty() && !needs_extrapolation) prediction.recommendation.request = advice;
  }
  prediction.findings.push_back(make_memory_failure_finding(
      *repeated_deaths.back(), prediction.recommendation.request.value_or(advice)));
  return prediction;
}

}  // namespace pbsmem

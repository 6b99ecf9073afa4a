#include "submission/run_sample.hpp"

#include <algorithm>
#include <ranges>

#include "model/record_queries.hpp"
#include "submission/past_advice.hpp"

namespace pbsmem {
namespace {

/// A job whose largest process holds less than this fraction of it has several that matter.
constexpr double kSingleProcessFraction = 0.8;
/// A run below both of these may have done no work.
constexpr Seconds kMinWorkingTime = 1min;
constexpr Bytes kMinWorkingPeak = 20_MiB;

RunOutcome classify_run(const HistoricalRun& run) {
  const Record& record = run.record;
  if (is_memory_failure(record.verdict)) return RunOutcome::died;
  if (std::ranges::any_of(record.notes, [](const Note& note) {
        return note.code == "allocation_refused" || note.code == kPossibleRefusal;
      })) {
    return RunOutcome::unbounded;
  }
  if (record.exit_status != 0 || !record.peaks.rss) return RunOutcome::incomplete;
  // A script can exit 0 after its program failed to start.
  if (record.walltime && *record.walltime < kMinWorkingTime &&
      *record.peaks.rss < kMinWorkingPeak && !record.problem_size) {
    return RunOutcome::incomplete;
  }
  return run.has_all_nodes && has_upper_bound(record.peaks) ? RunOutcome::complete
                                                            : RunOutcome::unbounded;
}

/// Whether the complete run `later` did the work of `earlier`.
bool supersedes_run(const RunSample& later, const RunSample& earlier) {
  const Record& record = earlier.run->record;
  const Record& later_record = later.run->record;
  if (later_record.problem_size < record.problem_size) return false;
  if (later_record.job_id == record.job_id) return true;
  if (get_array_parent_id(later_record.job_id) == get_array_parent_id(record.job_id)) return false;
  const bool is_other_task = later.run->array_index && earlier.run->array_index &&
                             later.run->array_index != earlier.run->array_index;
  // Another task has another input, so it counts only if it got and used more memory.
  return !is_other_task ||
         (later.peak > earlier.peak && !is_repeat_of_failed_request(later_record.request, record));
}

}  // namespace

int count_planned_cores(const PlannedJob& job) {
  return count_requested_cores(job.request).value_or(1);
}

bool has_planned_cores(const Record& record, const PlannedJob& job) {
  // `pbsmem run -- COMMAND` uses whatever cores the command takes.
  return (record.standalone && !count_requested_cores(record.request)) ||
         count_job_cores(record) == count_planned_cores(job);
}

void update_max_sizes(ResourceSizes& sizes, const ResourceSizes& floor) {
  for (const auto member : kSizeMembers) sizes.*member = std::max(sizes.*member, floor.*member);
}

ResourceSizes get_requested_sizes(const Request& request) {
  ResourceSizes sizes;
  for (const auto& [member, resource] : std::views::zip(kSizeMembers, kMemoryResources)) {
    sizes.*member = (request.*resource.size).value_or(0_B);
  }
  return sizes;
}

RunSample make_sample(const HistoricalRun& run, const PlannedJob& job) {
  const Record& record = run.record;
  RunSample sample{&run, classify_run(run), get_resident_peak(record.peaks)};
  sample.peak = multiply_bytes_saturating(
      sample.peak, std::max(1.0, run.node_count / static_cast<double>(record.nodes.size())));
  const int cores = count_job_cores(record);
  for (const NodeReport& node : record.nodes) {
    const NodeAllocation allocation{
        .job_cores = cores,
        .node_count = std::max(run.node_count, count_requested_nodes(job.request).value_or(1)),
        .node_cores = node.cores.value_or(std::max(1, cores / run.node_count))};
    update_max_sizes(sample.sizes,
                     compute_required_sizes(job.scheduler, record.site.enforcement, job.request,
                                            allocation, node.measurement.peaks));
  }
  if (!has_planned_cores(record, job) &&
      sample.sizes.pmem < sample.peak.scale_bytes(kSingleProcessFraction)) {
    // More processes may each hold as much; fewer may hold the same total.
    const double ratio = count_planned_cores(job) / static_cast<double>(cores);
    for (const auto member : ratio > 1 ? std::array{&ResourceSizes::mem, &ResourceSizes::vmem}
                                       : std::array{&ResourceSizes::pmem, &ResourceSizes::pvmem}) {
      sample.sizes.*member =
          multiply_bytes_saturating(sample.sizes.*member, std::max(ratio, 1 / ratio));
    }
  }
  return sample;
}

bool is_complete(const RunSample& sample) { return sample.outcome == RunOutcome::complete; }

std::vector<const HistoricalRun*> list_unresolved_runs(const std::vector<RunSample>& samples,
                                                       RunOutcome outcome) {
  std::vector<const HistoricalRun*> runs;
  for (auto sample = samples.begin(); sample != samples.end(); ++sample) {
    const auto resolves_run = [&sample](const RunSample& later) {
      return is_complete(later) && supersedes_run(later, *sample);
    };
    if (sample->outcome == outcome && std::none_of(sample + 1, samples.end(), resolves_run)) {
      runs.push_back(sample->run);
    }
  }
  return runs;
}

}  // namespace pbsmem

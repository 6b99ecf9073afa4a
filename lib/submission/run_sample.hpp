// What one earlier run says of the needs of a planned job. Pure.
#pragma once

#include <array>
#include <vector>

#include "sizing/recommendation.hpp"
#include "submission/past_runs.hpp"

namespace pbsmem {

/// In the order of kMemoryResources.
inline constexpr std::array kSizeMembers{&ResourceSizes::mem, &ResourceSizes::pmem,
                                         &ResourceSizes::vmem, &ResourceSizes::pvmem};

enum class RunOutcome {
  complete,    ///< its sizes are what the job needs
  incomplete,  ///< it failed for another reason, so it may need more
  unbounded,   ///< it may have held or requested more than was measured, up to its request
  died,        ///< of memory
};

/// A past run in the terms of the planned job.
struct RunSample {
  const HistoricalRun* run;
  RunOutcome outcome;
  Bytes peak;
  ResourceSizes sizes;
};

/// The sample refers to `run`.
RunSample make_sample(const HistoricalRun& run, const PlannedJob& job);

bool is_complete(const RunSample& sample);

/// The runs with `outcome`, except those whose work a later submission completed.
std::vector<const HistoricalRun*> list_unresolved_runs(const std::vector<RunSample>& samples,
                                                       RunOutcome outcome);

int count_planned_cores(const PlannedJob& job);
bool has_planned_cores(const Record& record, const PlannedJob& job);

void update_max_sizes(ResourceSizes& sizes, const ResourceSizes& floor);
/// 0 for a resource that is not requested.
ResourceSizes get_requested_sizes(const Request& request);

}  // namespace pbsmem

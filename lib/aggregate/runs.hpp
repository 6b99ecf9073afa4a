// Merges rows into runs, so that each run counts once.
#pragma once

#include <vector>

#include "aggregate/dataset.hpp"
#include "aggregate/query.hpp"

namespace pbsmem::summary {

using RowList = std::vector<const NodeRow*>;

/// Links the best row of each node of a run to the row that represents it, and copies the job's
/// fields to them. An accounting record is dropped if pbsmem measured the same run.
void merge_runs(Dataset& dataset);

/// The runs that pass the filters and that ended in `period`, in no fixed order.
RowList select_runs(const Dataset& dataset, const TimeRange& period);

}  // namespace pbsmem::summary

// From the nodes' figures to the job's.
#pragma once

#include "model/record.hpp"

namespace pbsmem {

/// Sets `record.peaks` and `record.limits`.
void compute_job_totals(Record& record);

}  // namespace pbsmem

// Raises a running job's alerts, and tells an interactive job's user of refused allocations.
#pragma once

#include "sampler/monitored_job.hpp"

namespace pbsmem {

/// Launches a helper task for each new alert or notice. Returns when to call it again.
Instant check_alerts(const SamplerContext& context, const MonitoredJobs& jobs, Instant now);

}  // namespace pbsmem

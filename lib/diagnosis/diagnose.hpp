// From what happened to what it means. Pure.
#pragma once

#include "model/diagnosis.hpp"

namespace pbsmem {

/// `record` has its totals.
Diagnosis diagnose_job(const Record& record);

/// Absent unless the policy killed or warned the job on some node. The job may still be running.
std::optional<Diagnosis> diagnose_policy_breach(const Record& record);

}  // namespace pbsmem

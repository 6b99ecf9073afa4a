// Installing the filter through which qsub prints the findings of `pbsmem check`.
#pragma once

#include "admin/plan.hpp"
#include "scheduler/submit_filter.hpp"

namespace pbsmem {

/// A filter of the site's then runs after pbsmem's.
InstallPlan plan_filter_install(const Installation& installation, const SubmitFilterPaths& paths);

InstallPlan plan_filter_uninstall(const SubmitFilterPaths& paths);

}  // namespace pbsmem

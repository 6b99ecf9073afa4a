// From a requirement to a request that is consistent, and that the site accepts.
#pragma once

#include <vector>

#include "model/recommendation.hpp"
#include "sizing/requirement.hpp"

namespace pbsmem {

enum class AdviceMode {
  raise,    ///< raise what is too low among the resources that the job requested
  reserve,  ///< the same, and add mem if the job has neither mem nor pmem
  shrink,   ///< lower what is far too high
  resize,   ///< as reserve, but also lower, and list each memory resource even if it is unchanged
};

/// For a job's report. Uses `record.site` and `record.resource_settings`. To shrink, or to size a
/// job that requested nothing, it covers the peak's upper bound or recommends nothing.
Recommendation recommend_request(const Record& record, const MemoryRequirement& requirement,
                                 AdviceMode mode);

/// A job that has not run: a script to check, or the template for a group of past runs.
struct PlannedJob {
  Scheduler scheduler = Scheduler::torque;
  Request request;           ///< gives the layout, and the resources to size
  std::optional<int> cores;  ///< where `request` has no layout
  std::string queue;
  std::vector<ResourceSetting> resource_settings;
  SiteInfo site;
  std::optional<Bytes> ram_per_core;  ///< the site's policy; cores are added to meet it
  bool is_rounded = false;            ///< the sizes are to be used as they are, in whole MiB
};

/// For summaries and predictions. `sizes` already includes its margin, and is only rounded up.
/// A resource whose size is 0 keeps its value.
Recommendation recommend_request(const PlannedJob& job, const ResourceSizes& sizes,
                                 AdviceMode mode = AdviceMode::resize);

/// Whether the job had every core that the scheduler offers on each of its nodes.
bool has_exclusive_nodes(const Record& record);

}  // namespace pbsmem

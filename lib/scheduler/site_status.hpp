// The output of qstat -Bf, qstat -Qf and pbsnodes, which both schedulers format alike. Pure.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/site.hpp"
#include "scheduler/attributes.hpp"

namespace pbsmem {

struct SiteStatus {
  using AttributesByName = std::pair<std::string, JobAttributes>;

  JobAttributes server;
  std::vector<AttributesByName> queues;
  std::vector<AttributesByName> nodes;
  JobAttributes job;  ///< of any one job
};

/// `text` is the outputs, concatenated.
SiteStatus parse_site_status(std::string_view text);

SiteInfo build_site_info(Scheduler scheduler, const SiteStatus& status);

}  // namespace pbsmem

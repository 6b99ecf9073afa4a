// The current memory use of running jobs, for `pbsmem top`, alerts and metrics.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"

namespace pbsmem {

/// One limit of a job on one node, and the figure that it is compared with.
struct LimitStatus {
  std::string name;  ///< "address_space", "data", "request" or "allowance"
  Bytes size;
  Bytes used;
  std::optional<Seconds> time_to_limit;  ///< absent unless `used` grows steadily
  Seconds growth_duration{};             ///< how long it has done so

  double get_used_share() const { return used / size; }
};

/// One job on one node. The sizes are absent until the job has had a process there.
struct JobStatus {
  std::string job_id;
  std::string job_name;
  std::string user;
  std::string queue;
  std::string node;
  Seconds elapsed{};
  std::optional<Bytes> rss;
  std::optional<Bytes> peak_rss;
  bool peak_is_lower_bound = false;  ///< memory went unmeasured, so `rss` may be too low as well
  std::optional<Bytes> swap;
  std::optional<double> growth_per_second;  ///< of `rss`, in bytes
  std::string command;                      ///< the name of the process with the largest RSS

  // Derived from `limits`.
  std::string nearest_limit;  ///< the name of the one with the largest used share
  std::optional<Bytes> nearest_limit_size;
  std::optional<double> limit_used_share;
  std::optional<Seconds> time_to_limit;  ///< the shortest

  std::vector<LimitStatus> limits;  ///< not serialized
};

struct NodeStatus {
  std::string name;
  std::optional<Bytes> ram;
  std::optional<Bytes> available;
  std::optional<Bytes> swap_used;
  std::vector<JobStatus> jobs;
};

}  // namespace pbsmem

// The request to use next, and why. Data only: render/ makes the sentences.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/request.hpp"

namespace pbsmem {

/// One resource to edit, in the syntax of the job's script.
struct ResourceChange {
  std::string name;       ///< "pvmem", "select"; with -L, "memory", "swap" or "lprocs"
  std::string value;      ///< "2gb"
  std::string old_value;  ///< as typed; empty if the user did not set the resource
  /// The script line that sets it, or kCommandLine. Absent if neither does, or if that is unknown.
  std::optional<int> line;

  bool operator==(const ResourceChange&) const = default;
};

enum class ReasonCode {
  // Why there is no request.
  node_too_small,       ///< the job needs `required`, and `node` has `available`
  allowance_too_small,  ///< the same, where the site's RAM per core allows only `available`
  pmem_exceeds_node,    ///< pmem=`required` is reserved per core; `node` fits `core_count` cores
  mem_exceeds_node,     ///< reserved or shared memory would need mem=`required`
  exceeds_queue_limit,  ///< `resource`=`required` is above `available`, and no open queue takes it

  // What the request needs besides.
  needs_other_queue,      ///< as exceeds_queue_limit, but Recommendation::queue takes it
  capped_at_queue_limit,  ///< `resource` is the queue's maximum, `available`, with less margin
  pvmem_overbooks_node,   ///< Maui reserves pvmem per core: `required` of a node's `available`
  keep_task_count,        ///< the added cores are for memory; the job had `core_count`

  // Why `resource` is well above the peak. `required` is the figure that it covers.
  covers_data_segment,  ///< the scheduler limits each process's data segment
  covers_summed_rss,    ///< the scheduler may kill by the plain sum of RSS
  covers_whole_job,     ///< `resource` x `core_count` limits the job's cgroup
  covers_upper_bound,   ///< the job may have held more than was seen
};

struct RecommendationReason {
  ReasonCode code = ReasonCode::node_too_small;
  std::string resource;
  std::string node;
  Bytes required;
  Bytes available;
  int core_count = 0;  ///< where `resource` counts cores, the count that is required

  bool operator==(const RecommendationReason&) const = default;
};

struct Recommendation {
  /// The whole next request. Absent if nothing should change, or if no request would work.
  std::optional<Request> next_request;
  std::vector<ResourceChange> changes;  ///< empty exactly when `next_request` is absent
  /// `changes` as an argument of qsub -l: a record's suggested_request. Absent for a -L request,
  /// beside which qsub refuses memory resources.
  std::optional<std::string> request;
  std::string queue;  ///< the queue to submit to; empty for the job's own
  std::vector<RecommendationReason> reasons;

  bool operator==(const Recommendation&) const = default;
};

}  // namespace pbsmem

// JSON serialization of the status of running jobs.
#pragma once

#include <string>
#include <string_view>

#include "model/job_status.hpp"

namespace pbsmem {

/// For transfer between a node and `pbsmem top`.
std::string serialize_node_status(const NodeStatus& node);
/// Throws Error.
NodeStatus parse_node_status(std::string_view text);

/// The output of `pbsmem top --format json`: an array with an object for each job on each node.
std::string serialize_job_statuses(const std::vector<NodeStatus>& nodes);

}  // namespace pbsmem

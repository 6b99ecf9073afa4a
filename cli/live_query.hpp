// Queries to the samplers of this node and, over ssh, of other nodes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/job_status.hpp"
#include "model/record.hpp"

namespace pbsmem::cli {

struct ClusterStatus {
  std::vector<NodeStatus> nodes;
  std::vector<std::string> errors;  ///< one for each node that did not answer
};

/// Whether pbsmem's prologue has ever run on this host.
bool is_compute_node();

/// This node, with the jobs that the caller may see. Throws Error.
NodeStatus fetch_local_status();
ClusterStatus fetch_cluster_status(const std::vector<std::string>& nodes);

/// The remote side of a query over ssh: the reply to print. Throws Error.
std::string handle_remote_query(const std::string& query_text);

/// The diagnosed record so far, across the job's nodes. Absent if the caller has no such running
/// job. Throws Error if no node has it and one did not answer.
std::optional<Record> fetch_running_record(const std::string& job_id);

}  // namespace pbsmem::cli

// Transfer of the sisters' node reports to the job's first node, as the job's user.
#pragma once

#include "delivery/user_task.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// On a sister: writes `node` to the job's output directory, or else to the user's spool directory.
void publish_node_report(const UserTaskRunner& user_tasks, const NodeReport& node,
                         Deadline deadline);

/// On the first node: fills `nodes` from the output directory, and then from the spool directories
/// of the sisters that are still missing. A report is untrusted input, and is validated.
void gather_node_reports(const UserTaskRunner& user_tasks, std::vector<NodeReport>& nodes,
                         Deadline deadline);

}  // namespace pbsmem

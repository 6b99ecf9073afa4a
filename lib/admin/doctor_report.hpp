// Doctor's results as text and as JSON, and their collection from other nodes.
#pragma once

#include <string>
#include <vector>

#include "admin/doctor.hpp"

namespace pbsmem {

struct NodeCheckResults {
  std::string node;
  std::vector<CheckResult> checks;

  bool has_fault() const;
};

/// Runs `pbsmem doctor` on each node over ssh, at the path that `installation` has here. A node
/// that gives no result has one fault, with the subject "connection".
std::vector<NodeCheckResults> run_remote_checks(const Installation& installation,
                                                const std::vector<std::string>& nodes,
                                                const std::string& mom_priv);

/// Removes every finding that is not a fault.
void retain_fault_findings(NodeCheckResults& results);

/// One line for each finding, and one for its remedy. Each starts with `prefix`.
std::string render_checks_text(const NodeCheckResults& results, const std::string& prefix);

/// An array with an object for each node: `node`, `ok` and `findings`.
std::string render_checks_json(const std::vector<NodeCheckResults>& nodes);

}  // namespace pbsmem

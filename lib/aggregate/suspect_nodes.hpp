// Finds the nodes whose jobs fail far more often than the other nodes' do.
#pragma once

#include <vector>

#include "aggregate/group.hpp"

namespace pbsmem::summary {

struct FailureCounts {
  double failed = 0;
  double total = 0;
};

struct FailureOutlierNode {
  StringId node{};
  std::string_view name;
  FailureCounts counts;
  FailureCounts peer_counts;  ///< of all nodes that are not suspect
};

/// `nodes` has the one key GroupKey::node. The result is in order of name.
std::vector<FailureOutlierNode> find_failure_outlier_nodes(const Grouping& nodes);

}  // namespace pbsmem::summary

// Sizes one request under one queue's bounds.
#pragma once

#include <optional>
#include <vector>

#include "sizing/recommendation.hpp"
#include "sizing/request_layout.hpp"

namespace pbsmem {

/// The cores and RAM that the scheduler offers on a node, which may differ from the machine's.
NodeInfo get_node_capacity(const Record& record, const NodeReport& node);

struct PlanOptions {
  AdviceMode mode = AdviceMode::raise;
  Bytes (*round_up)(Bytes) = nullptr;
  /// If set, margins are given up to stay within its bounds.
  const QueueInfo* tight_queue = nullptr;
};

/// Returns the changes and their reasons, or the reason why no node would run the request.
Recommendation plan_request(const Record& record, const MemoryRequirement& requirement,
                            const PlanOptions& options);

}  // namespace pbsmem

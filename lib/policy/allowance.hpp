// The unreclaimable memory that the policy allows a job on this node. Pure.
#pragma once

#include "config/config.hpp"
#include "model/record.hpp"

namespace pbsmem {

struct Allowance {
  Bytes size;
  bool by_request = false;
  bool kills = false;  ///< otherwise a breach is only reported

  bool operator==(const Allowance&) const = default;
};

/// This node's share of the job's mem or pmem.
std::optional<Bytes> compute_request_share(const Job& job);

/// Absent if the policy is off, or the job's cores on this node are not known.
std::optional<Allowance> compute_allowance(const Job& job, const Config& config,
                                           const MachineInfo& machine);

}  // namespace pbsmem

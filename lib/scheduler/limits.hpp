// Which per-process limits a request leads to. Pure.
#pragma once

#include <optional>
#include <string>

#include "model/job.hpp"
#include "model/record.hpp"
#include "scheduler/mom.hpp"

namespace pbsmem {

enum class LimitKind { address_space, data };

/// A limit and the resource that sets it: "pvmem", "vmem", "pmem" or "mem".
struct ResourceLimit {
  Bytes size;
  std::string resource;

  bool operator==(const ResourceLimit&) const = default;
};

struct LimitPlan {
  /// What the scheduler sets by itself, after the prologue.
  std::optional<ResourceLimit> scheduler_address_space;
  std::optional<ResourceLimit> scheduler_data;
  /// The RLIMIT_AS that pbsmem applies: its pvmem. Absent where there is
  /// none, where a smaller limit from the scheduler stands, or where the request contradicts
  /// itself.
  std::optional<Bytes> address_space_limit;
  /// pmem is above pvmem, or mem above cores x pvmem, and the scheduler's reading, which stands,
  /// is not pvmem.
  bool contradictory = false;

  /// The limits that the job's processes get.
  ProcessLimits get_effective_limits(bool apply_pvmem) const;
};

/// `stack_limit` is the starter's soft stack limit, which Torque adds to a raised limit; negative
/// or huge for unlimited.
LimitPlan plan_limits(const Job& job, const MomConfig& mom, Bytes stack_limit = 8_MiB);

/// The limits that a record's request leads to under a stock MOM.
ProcessLimits plan_effective_limits(const Record& record);

/// For adapters. The smaller of the two, which both schedulers use.
std::optional<ResourceLimit> select_address_space_limit(std::optional<Bytes> pvmem,
                                                        std::optional<Bytes> vmem);
/// For adapters. The requested size, if `limit` equals it or exceeds it by at most `max_excess`.
std::optional<ResourceLimit> match_limit(Bytes limit, std::optional<Bytes> requested,
                                         const char* resource, Bytes max_excess = 0_B);

}  // namespace pbsmem

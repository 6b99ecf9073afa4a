// What a job requires, in the terms of each memory resource.
#pragma once

#include <vector>

#include "model/record.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {

/// The factor that advice leaves above a requirement.
constexpr double kMargin = 1.2;

/// What is known to be required, and what to request.
struct RequiredSize {
  Bytes minimum;
  Bytes recommended;

  RequiredSize() = default;
  /// `recommended` is at least kMargin x `minimum`.
  explicit RequiredSize(Bytes minimum_size);
  RequiredSize(Bytes minimum_size, Bytes recommended_size);

  void raise_size_to(const RequiredSize& other);
  RequiredSize scale_bytes(double factor) const;
};

/// What the processes require. recommend_request() maps it to the scheduler's resources.
struct MemoryRequirement {
  struct Node {
    RequiredSize physical;  ///< decides the cores, and whether the node is large enough
    RequiredSize mem;       ///< that, or what the scheduler counts against mem if it is more
    RequiredSize vmem;      ///< what the scheduler counts against vmem
  };
  std::vector<Node> nodes;   ///< as in the record
  RequiredSize process_rss;  ///< the largest of one process, as are the next two
  RequiredSize process_data;
  RequiredSize process_vmem;

  void raise_physical_size(std::size_t node_index, const RequiredSize& size);
};

/// Mapped files, like memory that may have gone unseen, are a reason to keep memory (`counted`)
/// and never a reason to request more (`excluded`).
enum class MappedFiles {
  counted,
  excluded,
};

/// Page tables count as physical memory.
MemoryRequirement compute_requirement(const Record& record, MappedFiles mapped_files);

/// A size for each memory resource of a whole job; 0 is unknown. Merge runs by each maximum.
struct ResourceSizes {
  Bytes mem;
  Bytes pmem;
  Bytes vmem;
  Bytes pvmem;

  bool operator==(const ResourceSizes&) const = default;
};

/// What each resource must cover, without margin, if every node of the job is like the one that
/// measured `peaks`. The rules are those of a report's advice to shrink. Allocates nothing, so it
/// suits each line of a ledger.
ResourceSizes compute_required_sizes(Scheduler scheduler, const MemoryEnforcement& enforcement,
                                     const Request& request, const NodeAllocation& allocation,
                                     const Peaks& peaks);

/// How far the job's memory may have exceeded the peak that was seen; 0 without an upper bound.
Bytes get_unmeasured_memory(const Peaks& peaks);

/// Whether `peaks` bounds the job's memory from above. Otherwise no smaller request is safe.
bool has_upper_bound(const Peaks& peaks);

/// The factor by which the scheduler turns pmem or pvmem into a total for a node.
double get_process_size_multiplier(const ResourceSemantics& semantics, double node_cores);

}  // namespace pbsmem

// Figures that are derived from a record whose totals have been computed.
#pragma once

#include <optional>

#include "model/record.hpp"

namespace pbsmem {

/// The job's cores; at least 1.
int count_node_cores(const Record& record, const NodeReport& node);
int count_job_cores(const Record& record);

/// Unreclaimable memory, without and with mapped files. Both are 0 if nothing was measured.
Bytes get_unreclaimable_peak(const Peaks& peaks);
Bytes get_resident_peak(const Peaks& peaks);

NodeAllocation get_node_allocation(const Record& record, const NodeReport& node);

/// The job's part of its mem or pmem on this node.
std::optional<Bytes> get_reserved_memory(const Record& record, const NodeReport& node);

/// The node where the job held most for each core.
const NodeReport& find_highest_usage_node(const Record& record);

/// MemAvailable fell below 5% of RAM and below 1 GiB while the job ran.
bool has_memory_pressure(const NodeReport& node);
/// The unreclaimable peak is at most the job's reservation on `node`, or its cores' share of the
/// RAM.
bool is_usage_within_share(const Record& record, const NodeReport& node);

/// A JVM sizes its reservations to the limit, so its proximity to the limit is no evidence.
bool is_java(const ProgramStats& program);
bool has_java_process(const Record& record);

/// Whether the verdict says that the job ended for lack of memory.
bool is_memory_failure(Verdict verdict);

}  // namespace pbsmem

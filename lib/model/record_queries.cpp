#include "model/record_queries.hpp"

#include <algorithm>
#include <limits>

namespace pbsmem {

int count_node_cores(const Record& record, const NodeReport& node) {
  const int all = record.cores ? *record.cores : count_requested_cores(record.request).value_or(1);
  return std::max(1, node.cores.value_or(all / static_cast<int>(record.nodes.size())));
}

int count_job_cores(const Record& record) {
  if (record.cores > 0) return *record.cores;
  std::int64_t cores = 0;
  for (const NodeReport& node : record.nodes) cores += count_node_cores(record, node);
  return static_cast<int>(std::clamp<std::int64_t>(cores, 1, std::numeric_limits<int>::max()));
}

Bytes get_resident_peak(const Peaks& peaks) {
  // Pages that went to swap after the peak are in both figures, so they are not added.
  return peaks.held ? std::max(*peaks.held, peaks.rss.value_or(0_B))
                    : add_bytes_saturating(peaks.rss.value_or(0_B), peaks.swap.value_or(0_B));
}

Bytes get_unreclaimable_peak(const Peaks& peaks) {
  return peaks.held.value_or(
      std::max(0_B, get_resident_peak(peaks) - peaks.mapped_file.value_or(0_B)));
}

NodeAllocation get_node_allocation(const Record& record, const NodeReport& node) {
  return {count_job_cores(record), static_cast<int>(record.nodes.size()),
          count_node_cores(record, node), node.mem};
}

std::optional<Bytes> get_reserved_memory(const Record& record, const NodeReport& node) {
  return compute_reserved_memory(record.request, get_node_allocation(record, node));
}

const NodeReport& find_highest_usage_node(const Record& record) {
  return *std::ranges::max_element(record.nodes, {}, [&record](const NodeReport& node) {
    return get_unreclaimable_peak(node.measurement.peaks) / count_node_cores(record, node);
  });
}

bool has_memory_pressure(const NodeReport& node) {
  const auto least = node.measurement.least_available;
  return least && node.machine.ram && *least < std::min(*node.machine.ram / 20, 1_GiB);
}

bool is_usage_within_share(const Record& record, const NodeReport& node) {
  const MachineInfo& machine = node.machine;
  const double cores = count_node_cores(record, node);
  const Bytes held = get_unreclaimable_peak(node.measurement.peaks);
  if (!node.measurement.peaks.rss || (machine.ram && held > machine.ram->scale_bytes(0.8)))
    return false;
  if (const auto booked = get_reserved_memory(record, node)) return held <= *booked;
  if (machine.ram_per_core) return held <= multiply_bytes_saturating(*machine.ram_per_core, cores);
  return machine.ram && machine.cores > 0 &&
         held <= multiply_bytes_saturating(*machine.ram, cores / *machine.cores);
}

bool is_java(const ProgramStats& program) { return program.name == "java"; }

bool has_java_process(const Record& record) {
  return std::ranges::any_of(record.nodes, [](const NodeReport& node) {
    return std::ranges::any_of(node.measurement.programs, is_java);
  });
}

bool is_memory_failure(Verdict verdict) {
  return verdict == Verdict::limit_hit || verdict == Verdict::oom_killed ||
         verdict == Verdict::scheduler_killed || verdict == Verdict::policy_killed;
}

}  // namespace pbsmem

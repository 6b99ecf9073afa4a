#include "sizing/requirement.hpp"

#include <algorithm>

#include "model/record_queries.hpp"

namespace pbsmem {
namespace {

/// A data segment has no high-water mark, so a spike in it may show only in the RSS.
Bytes get_observed_data_size(const Peaks& peaks) {
  return std::max(peaks.process_data.value_or(0_B),
                  std::min(peaks.process_rss.value_or(0_B), get_unreclaimable_peak(peaks)));
}

/// What another run of the same job may reach, for advice that sets or lowers the data limit.
Bytes estimate_data_size(const Measurement& measurement) {
  const Bytes observed = get_observed_data_size(measurement.peaks);
  const Bytes vmem = measurement.peaks.process_vmem.value_or(0_B);
  Bytes extra;
  // What was reserved between two samples shows only in the high-water mark of the virtual size.
  if (!measurement.timeline.empty()) {
    const Bytes sampled =
        std::ranges::max(measurement.timeline, {}, &TimelineRow::largest_vmem).largest_vmem;
    extra = std::min(vmem - sampled, std::max(observed, 1_GiB));
  }
  // Whether a JVM doubles its heap depends on the node's load.
  if (std::ranges::any_of(measurement.programs, is_java)) extra = std::max(extra, observed);
  return std::max(observed,
                  std::min(vmem, measurement.peaks.process_data.value_or(observed) + extra));
}

/// The bytes that count against each kind of limit on one node.
struct NodeUsage {
  Bytes physical;
  Bytes mem;
  Bytes vmem;
  Bytes process_rss;
};

/// Where it is unknown whether the site enforces the summed RSS, it is covered up to
/// `max_summed_rss`.
NodeUsage compute_node_usage(const Peaks& peaks, Bytes resident, const ResourceSemantics& semantics,
                             Bytes max_summed_rss) {
  const Bytes physical = add_bytes_saturating(resident, peaks.page_tables.value_or(0_B));
  const Bytes summed_rss = peaks.summed_rss.value_or(0_B);
  const bool counts_summed_rss =
      semantics.mem_limits_summed_rss.value_or(summed_rss <= max_summed_rss);
  const Bytes summed_vmem = std::max(peaks.summed_vmem, peaks.process_vmem).value_or(0_B);
  return {.physical = physical,
          .mem = std::max(physical, counts_summed_rss ? summed_rss : 0_B),
          .vmem = std::max(physical, semantics.vmem_is_resident ? 0_B : summed_vmem),
          .process_rss = std::min(peaks.process_rss.value_or(0_B), resident)};
}

/// A job that completed with its summed RSS above this shows that the site tolerates that.
Bytes get_requested_mem(const Request& request, const NodeAllocation& allocation) {
  return request.mem ? compute_reserved_memory(request, allocation).value_or(kMaxSize) : kMaxSize;
}

/// No request could cover more than the node's RAM or the queue's maximum.
Bytes get_max_summed_rss(const Record& record, const NodeReport& node) {
  const QueueInfo* queue = record.site.find_queue(record.queue);
  const bool has_completed = record.exit_status == 0 && !record.standalone;
  return std::min({node.machine.ram.value_or(kMaxSize),
                   queue != nullptr ? queue->maximum.resources.mem.value_or(kMaxSize) : kMaxSize,
                   has_completed
                       ? get_requested_mem(record.request, get_node_allocation(record, node))
                       : kMaxSize});
}

}  // namespace

RequiredSize::RequiredSize(Bytes minimum_size) : RequiredSize(minimum_size, 0_B) {}

RequiredSize::RequiredSize(Bytes minimum_size, Bytes recommended_size)
    : minimum(minimum_size),
      recommended(std::max(multiply_bytes_saturating(minimum_size, kMargin), recommended_size)) {}

void RequiredSize::raise_size_to(const RequiredSize& other) {
  minimum = std::max(minimum, other.minimum);
  recommended = std::max(recommended, other.recommended);
}

RequiredSize RequiredSize::scale_bytes(double factor) const {
  RequiredSize scaled;
  scaled.minimum = multiply_bytes_saturating(minimum, factor);
  scaled.recommended = multiply_bytes_saturating(recommended, factor);
  return scaled;
}

void MemoryRequirement::raise_physical_size(std::size_t node_index, const RequiredSize& size) {
  Node& node = nodes.at(node_index);
  for (RequiredSize* member : {&node.physical, &node.mem, &node.vmem}) member->raise_size_to(size);
}

MemoryRequirement compute_requirement(const Record& record, MappedFiles mapped_files) {
  const bool is_counted = mapped_files == MappedFiles::counted;
  const ResourceSemantics semantics = get_resource_semantics(record);
  MemoryRequirement requirement;
  for (const NodeReport& node : record.nodes) {
    const Peaks& peaks = node.measurement.peaks;
    const NodeUsage usage = compute_node_usage(
        peaks, is_counted ? get_resident_peak(peaks) : get_unreclaimable_peak(peaks), semantics,
        get_max_summed_rss(record, node));
    requirement.nodes.push_back(
        {RequiredSize(usage.physical), RequiredSize(usage.mem), RequiredSize(usage.vmem)});
    requirement.process_rss.raise_size_to(RequiredSize(usage.process_rss));
    requirement.process_data.raise_size_to(RequiredSize(
        is_counted ? estimate_data_size(node.measurement) : get_observed_data_size(peaks)));
    requirement.process_vmem.raise_size_to(RequiredSize(peaks.process_vmem.value_or(0_B)));
  }
  return requirement;
}

ResourceSizes compute_required_sizes(Scheduler scheduler, const MemoryEnforcement& enforcement,
                                     const Request& request, const NodeAllocation& allocation,
                                     const Peaks& peaks) {
  const ResourceSemantics semantics =
      get_resource_semantics(scheduler, enforcement, request, allocation, peaks);
  const double fraction = compute_node_fraction(request, allocation);
  const Bytes reserved = compute_reserved_memory(request, allocation).value_or(kMaxSize);
  // Mapped files count only up to the reservation.
  const Bytes resident =
      std::max(get_unreclaimable_peak(peaks), std::min(get_resident_peak(peaks), reserved));
  const NodeUsage usage =
      compute_node_usage(peaks, add_bytes_saturating(resident, get_unmeasured_memory(peaks)),
                         semantics, get_requested_mem(request, allocation));
  const Bytes data = get_observed_data_size(peaks);
  const double cores =
      allocation.node_cores ? *allocation.node_cores : allocation.job_cores.value_or(1) * fraction;
  const Bytes per_core =
      multiply_bytes_saturating(usage.physical, 1 / get_process_size_multiplier(semantics, cores));
  const bool pvmem_limits_job = semantics.process_sizes_limit_job && !request.vmem;
  return {.mem = std::max(multiply_bytes_saturating(usage.mem, 1 / fraction),
                          semantics.mem_limits_data ? data : 0_B),
          .pmem = std::max({usage.process_rss, semantics.pmem_limits_data ? data : 0_B,
                            request.mem ? 0_B : per_core}),
          .vmem = multiply_bytes_saturating(usage.vmem, 1 / fraction),
          .pvmem = std::max(peaks.process_vmem.value_or(0_B), pvmem_limits_job ? per_core : 0_B)};
}

Bytes get_unmeasured_memory(const Peaks& peaks) {
  return std::max(0_B, peaks.rss_upper.value_or(0_B) - get_resident_peak(peaks));
}

bool has_upper_bound(const Peaks& peaks) {
  return peaks.rss && (!peaks.at_least || peaks.rss_upper);
}

double get_process_size_multiplier(const ResourceSemantics& semantics, double node_cores) {
  const bool is_unscaled =
      semantics.process_sizes_limit_job && !semantics.process_sizes_scale_by_cores;
  return is_unscaled ? 1 : std::max(node_cores, 1.0);
}

}  // namespace pbsmem

// Whether the request suited the job: each resource against the figure of its own kind.

#include <algorithm>

#include "diagnosis/rules.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// The peak is exact to 2%.
constexpr double kMaxFittingShare = 1.02;

std::vector<ResourceUsage> list_resource_usages(const Record& record) {
  using enum ResourceUsage::Scope;
  const Request& request = record.request;
  const Peaks& peaks = record.peaks;
  const Bytes files = peaks.mapped_file.value_or(0_B);
  const Bytes held = get_unreclaimable_peak(peaks);
  std::vector<ResourceUsage> usages;
  const auto add_usage = [&usages](ResourceUsage::Scope scope, const char* resource,
                                   std::optional<Bytes> requested, Bytes used,
                                   Bytes unreclaimable) {
    if (requested)
      usages.push_back({scope, resource, *requested, used, std::min(used, unreclaimable)});
  };
  add_usage(job, "mem", request.mem, get_resident_peak(peaks), held);
  if (const auto rss = peaks.process_rss) {
    add_usage(process, "pmem", request.pmem, *rss, std::min(*rss - files, held));
  }
  if (get_resource_semantics(record).vmem_is_resident) {
    add_usage(job, "vmem", request.vmem, get_resident_peak(peaks), held);
  } else if (const auto sum = peaks.summed_vmem) {
    add_usage(summed_vmem, "vmem", request.vmem, *sum, *sum - files);
  }
  // A JVM that runs without the limit reserves far more than it would under it.
  if (const auto vmem = peaks.process_vmem;
      vmem && !(record.no_limit && has_java_process(record))) {
    add_usage(process_vmem, "pvmem", request.pvmem, *vmem, *vmem - files);
  }
  const NodeReport& fullest = find_highest_usage_node(record);
  const auto reserved = get_reserved_memory(record, fullest);
  if (reserved && (!request.mem || (record.nodes.size() > 1 && fullest.mem))) {
    usages.push_back({node, fullest.mem ? "mem" : "pmem", *reserved,
                      get_resident_peak(fullest.measurement.peaks),
                      get_unreclaimable_peak(fullest.measurement.peaks),
                      static_cast<std::size_t>(&fullest - record.nodes.data())});
  }
  return usages;
}

/// Only a complete run that was measured throughout shows how little the job requires.
bool has_complete_measurement(const Record& record) {
  const auto is_measured = [&record](const NodeReport& node) {
    Seconds gap_time{};
    for (const SamplingGap& gap : node.measurement.gaps) gap_time += gap.to - gap.from;
    return node.measurement.peaks.rss && gap_time <= record.walltime.value_or(0s) / 20;
  };
  return record.exit_status && has_upper_bound(record.peaks) &&
         !has_uncontradicted_message(record) && !find_nonfatal_refusal(record) &&
         std::ranges::all_of(record.nodes, is_measured);
}

Recommendation recommend_first_request(const Record& record) {
  Recommendation recommendation = recommend_request(
      record, compute_requirement(record, MappedFiles::counted), AdviceMode::reserve);
  if (recommendation.next_request) return recommendation;
  // Mapped files may be larger than the node, and then do not belong in the request.
  const bool may_be_too_low = record.peaks.at_least || record.peaks.mapped_file <= 0_B;
  return may_be_too_low
             ? recommendation
             : recommend_request(record, compute_requirement(record, MappedFiles::excluded),
                                 AdviceMode::reserve);
}

std::optional<DiagnosisFinding> find_overuse(const Record& record) {
  if (record.no_limit) {
    for (const LimitUsage& usage : list_limit_usages(record, 0, plan_effective_limits(record))) {
      if (usage.get_share() > 1 && usage.program != "java")
        return finding::PredictedLimitViolation{usage};
    }
  }
  const auto usages = list_resource_usages(record);
  const auto worst = std::ranges::max_element(usages, {}, &ResourceUsage::get_unreclaimable_share);
  if (worst == usages.end() || worst->get_unreclaimable_share() <= kMaxFittingShare) return {};
  return finding::RequestExceeded{*worst};
}

}  // namespace

std::optional<Diagnosis> diagnose_overuse(const Record& record) {
  const auto overuse = find_overuse(record);
  if (!overuse) return std::nullopt;
  const MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  return Diagnosis{Verdict::used_too_much,
                   {*overuse},
                   recommend_request(record, requirement, AdviceMode::raise)};
}

Diagnosis diagnose_request_size(const Record& record) {
  if (!record.peaks.rss) return {Verdict::unmeasured, {finding::NotMeasured{}}};
  const Request& request = record.request;
  const bool is_complete = has_complete_measurement(record);
  if (!request.mem && !request.pmem && !request.vmem && !request.pvmem) {
    return {Verdict::fit,
            {finding::UsageWithinRequest{}},
            is_complete ? recommend_first_request(record) : Recommendation{}};
  }
  const auto usages = list_resource_usages(record);
  if (usages.empty()) return {Verdict::fit, {finding::UsageWithinRequest{}}};
  const bool is_representative = record.walltime >= kMinRepresentativeRun || record.no_limit;
  if (is_complete && is_representative && !has_exclusive_nodes(record)) {
    Recommendation recommendation = recommend_request(
        record, compute_requirement(record, MappedFiles::counted), AdviceMode::shrink);
    if (recommendation.next_request) {
      // Physical memory is first in the list, and means most to a user.
      const auto least = std::ranges::min(
          usages, {}, [](const ResourceUsage& usage) { return std::max(usage.get_share(), 0.25); });
      return {
          Verdict::asked_too_much, {finding::RequestOversized{least}}, std::move(recommendation)};
    }
  }
  return {Verdict::fit,
          {finding::UsageWithinRequest{std::ranges::max(usages, {}, &ResourceUsage::get_share)}}};
}

}  // namespace pbsmem

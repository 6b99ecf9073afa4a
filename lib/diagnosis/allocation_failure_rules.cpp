// Jobs that were refused memory by a limit or by the node.

#include <algorithm>
#include <cmath>

#include "diagnosis/rules.hpp"

namespace pbsmem {
namespace {

/// A JVM with default settings does not start in 3 GiB of address space, and does in 4.
constexpr Bytes kRuntimeAddressSpace = 4_GiB;
/// Doubling a limit that no program fits in would take many rounds.
constexpr Bytes kTinyLimit = 32_MiB;
constexpr Bytes kLimitAfterTinyLimit = 256_MiB;
constexpr Bytes kLargestNode = 32_TiB;
constexpr Bytes kMinReportedReservation = 256_MiB;

/// Ranks and workers are alike: each would have asked for as much.
double count_similar_processes(const Record& record, const Refusal& refusal) {
  const NodeReport& node = record.nodes[refusal.node_index];
  const auto& programs = node.measurement.programs;
  const auto program = std::ranges::find(programs, refusal.program, &ProgramStats::name);
  const auto summed_vmem = node.measurement.peaks.summed_vmem;
  if (program == programs.end() || !summed_vmem || program->largest_vmem <= 0_B) return 1;
  return std::max(1.0, std::min({static_cast<double>(count_node_cores(record, node)),
                                 static_cast<double>(program->processes),
                                 std::round(*summed_vmem / program->largest_vmem)}));
}

MemoryRequirement compute_requirement_after_refusal(const Record& record, const Refusal& refusal) {
  const LimitUsage& usage = *refusal.usage;
  const Bytes limit = usage.resource.empty() ? usage.limit : usage.requested;
  const Bytes size = refusal.size.value_or(0_B);
  const bool is_reservation = refusal.kind == Refusal::Kind::reservation;
  // The rest of the run is unknown, but a runtime's further reservations do not grow with the heap.
  const Bytes headroom = is_reservation ? std::min(limit, kRuntimeAddressSpace) : limit;
  RequiredSize required(std::max(add_bytes_saturating(usage.used, size), limit),
                        add_bytes_saturating(limit, headroom));
  if (limit < kTinyLimit) required.raise_size_to({0_B, kLimitAfterTinyLimit});
  const bool is_runtime =
      usage.program == "java" || (is_reservation && size != 64_MiB && size != 128_MiB);
  if (!usage.is_data_limit && is_runtime) required.raise_size_to({0_B, kRuntimeAddressSpace});

  // The other limit needs the same headroom, or the next run stops there.
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  if (usage.is_data_limit) {
    const Bytes non_data = std::max(0_B, requirement.process_vmem.minimum - usage.used);
    requirement.process_vmem.raise_size_to({add_bytes_saturating(required.minimum, non_data),
                                            add_bytes_saturating(required.recommended, non_data)});
    requirement.process_data.raise_size_to(required);
  } else {
    requirement.process_vmem.raise_size_to(required);
    const Bytes data = requirement.process_data.minimum;
    const Bytes scaled =
        multiply_bytes_saturating(data, required.recommended / std::max(usage.used, 1_B));
    if (!is_reservation) {
      requirement.process_data.raise_size_to(
          {add_bytes_saturating(data, size), std::min(required.recommended, scaled)});
    }
  }
  // The address space limit follows mem or pmem where that is the larger.
  if (usage.resource == "mem" || usage.resource == "pmem") {
    requirement.process_data.raise_size_to({0_B, required.recommended});
  }

  const double copies = count_similar_processes(record, refusal);
  RequiredSize& vmem = requirement.nodes[refusal.node_index].vmem;
  vmem.raise_size_to(
      {add_bytes_saturating(vmem.minimum, multiply_bytes_saturating(size, copies)),
       add_bytes_saturating(vmem.minimum,
                            multiply_bytes_saturating(required.recommended - usage.used, copies))});
  if (!is_reservation && refusal.kind != Refusal::Kind::thread) {
    const Bytes held = get_unreclaimable_peak(record.nodes[refusal.node_index].measurement.peaks);
    requirement.raise_physical_size(
        refusal.node_index, {add_bytes_saturating(held, multiply_bytes_saturating(size, copies)),
                             refusal.size ? 0_B : multiply_bytes_saturating(held, 2)});
    // Where the site enforces mem, it too must leave that room, or the next run is killed.
    if (record.site.enforcement.cgroup == true || record.site.enforcement.summed_rss == true) {
      const Bytes growth = multiply_bytes_saturating(required.recommended - usage.used, copies);
      requirement.nodes[refusal.node_index].mem.raise_size_to(
          {0_B, add_bytes_saturating(held, growth)});
    }
    requirement.process_rss.raise_size_to(
        RequiredSize(add_bytes_saturating(requirement.process_rss.minimum, size)));
  }
  return requirement;
}

Recommendation recommend_request_after_refusal(const Record& record, const Refusal& refusal) {
  if (!refusal.usage || refusal.usage->resource.empty()) return {};
  return recommend_request(record, compute_requirement_after_refusal(record, refusal),
                           AdviceMode::raise);
}

std::optional<finding::SizeUnsatisfiable> find_unsatisfiable_size(const Record& record,
                                                                  const Refusal& refusal) {
  using enum finding::SizeUnsatisfiable::Reason;
  const NodeReport& node = record.nodes[refusal.node_index];
  const Bytes size = refusal.size.value_or(0_B);
  const Bytes ram = node.machine.ram.value_or(kLargestNode);
  if (refusal.kind == Refusal::Kind::reservation && refusal.usage) {
    if (size > multiply_bytes_saturating(ram, 2)) return {{refusal, reservation_exceeds_any_limit}};
  } else if (size >= std::clamp(multiply_bytes_saturating(ram, 10), 256_GiB, kLargestNode)) {
    return {{refusal, exceeds_any_node}};
  } else if (!refusal.usage &&
             add_bytes_saturating(get_unreclaimable_peak(node.measurement.peaks), size) > ram) {
    return {{refusal, exceeds_node}};
  }
  return std::nullopt;
}

bool is_virtual_size_mostly_reserved(const Refusal& refusal) {
  if (!refusal.rss || refusal.usage->is_data_limit || !refusal.is_usage_measured) return false;
  const Bytes reserved = refusal.usage->used - *refusal.rss;
  return (reserved > *refusal.rss && reserved >= kMinReportedReservation) ||
         (refusal.has_stalled && refusal.threads > 1 && reserved > 0_B);
}

}  // namespace

std::optional<Diagnosis> diagnose_refusal(const Record& record) {
  auto refusal = find_fatal_refusal(record);
  if (!refusal) refusal = infer_refusal(record);
  // An impossible size can fail in malloc itself, or before the kernel tests the limit.
  const auto printed = refusal ? std::nullopt : find_largest_printed_refusal(record);
  if (!refusal && !printed) return std::nullopt;
  if (const auto unattainable = find_unsatisfiable_size(record, refusal ? *refusal : *printed)) {
    // A size that overflows is a negative number: a defect or invalid input, not a shortage.
    const bool is_shortage =
        (refusal || !is_job_traced(record)) && unattainable->refusal.size < kMaxSize;
    Diagnosis diagnosis{is_shortage ? Verdict::limit_hit : Verdict::failed_other, {*unattainable}};
    const auto failed = refusal ? std::nullopt : find_failed_step(record);
    if (failed) diagnosis.findings.emplace_back(*failed);
    return diagnosis;
  }
  if (!refusal || !refusal->usage) return std::nullopt;
  Diagnosis diagnosis{Verdict::limit_hit,
                      {finding::LimitReached{*refusal}},
                      recommend_request_after_refusal(record, *refusal)};
  if (is_virtual_size_mostly_reserved(*refusal)) {
    diagnosis.findings.emplace_back(finding::VirtualSizeMostlyReserved{*refusal});
  }
  if (refusal->usage->resource.empty())
    diagnosis.findings.emplace_back(finding::LimitNotFromRequest{});
  return diagnosis;
}

void add_nonfatal_refusal(Diagnosis& diagnosis, const Record& record) {
  auto& findings = diagnosis.findings;
  if (const auto refusal = find_nonfatal_refusal(record)) {
    // A request that refused memory did not fit.
    if (diagnosis.verdict == Verdict::fit) findings.clear();
    findings.emplace_back(finding::NonfatalRefusal{*refusal});
    diagnosis.notes.emplace_back(note::AllocationRefused{
        *refusal, find_unsatisfiable_size(record, *refusal)
                      ? std::nullopt
                      : recommend_request_after_refusal(record, *refusal).request});
    return;
  }
  const auto refusal = infer_possible_refusal(record);
  if (!refusal || refusal->usage->resource.empty() || diagnosis.recommendation.next_request ||
      std::holds_alternative<finding::OtherLimitReached>(findings.front())) {
    return;
  }
  Recommendation recommendation = recommend_request_after_refusal(record, *refusal);
  if (recommendation.request) diagnosis.recommendation = std::move(recommendation);
  diagnosis.notes.emplace_back(note::PossibleRefusal{*refusal});
}

}  // namespace pbsmem

// Jobs that were stopped by a program's own limit, or by a system limit that no request sets.

#include <csignal>

#include "base/text.hpp"
#include "diagnosis/rules.hpp"

namespace pbsmem {
namespace {

/// The last -Xmx among the arguments of the last Java command that has one.
std::optional<Bytes> find_java_heap_size(const Record& record) {
  std::optional<Bytes> heap;
  for (const NodeReport& node : record.nodes) {
    for (const JobStep& step : node.measurement.steps) {
      const std::size_t offset = step.command.rfind(" -Xmx");
      if (offset == std::string::npos || (heap && !step.has_failed())) continue;
      std::string_view rest = std::string_view(step.command).substr(offset + 5);
      const std::string value = convert_to_lower_case(consume_token(rest, ' '));
      const std::size_t unit = value.empty() ? 0 : std::string_view("kmgt").find(value.back()) + 1;
      const auto count = parse_number<double>(value.substr(0, value.size() - (unit > 0 ? 1 : 0)));
      if (count > 0)
        heap = multiply_bytes_saturating(Bytes(std::int64_t{1} << (10 * unit)), *count);
    }
  }
  return heap;
}

/// Without -Xmx, a JVM takes at most half of its address space limit for the heap.
Recommendation recommend_larger_default_heap(const Record& record) {
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  bool is_sized_by_limit = false;
  for (const LimitUsage& usage : list_limit_usages(record)) {
    const Bytes held = get_unreclaimable_peak(record.nodes[usage.node_index].measurement.peaks);
    if (usage.is_data_limit || held < usage.limit / 4) continue;
    is_sized_by_limit = true;
    requirement.raise_physical_size(usage.node_index, {held, multiply_bytes_saturating(held, 2)});
    requirement.process_vmem.raise_size_to({0_B, multiply_bytes_saturating(usage.limit, 2)});
  }
  return is_sized_by_limit ? recommend_request(record, requirement, AdviceMode::raise)
                           : Recommendation{};
}

std::optional<finding::OtherLimitReached> find_limit_in_output(const Record& record) {
  using enum MessageKind;
  const bool has_failed =
      (has_job_failed(record) || has_failed_process(record)) && !is_job_stopped(record);
  for (const MessageKind kind : {java_heap, matlab_array, r_vector_heap, node_heap, blas_buffers,
                                 gpu, program_limit, stack, shm, locked_memory, processes}) {
    const LogMatch* match = find_log_match(record, kind);
    if (match == nullptr) continue;
    // A JVM's main thread may continue, and a later command may hide its status.
    if (kind == java_heap && has_java_process(record)) return {{kind}};
    // Libraries warn of these and continue.
    const bool may_be_warning = kind == locked_memory || kind == processes;
    if (may_be_warning ? has_job_failed(record) && has_failed : has_failed) {
      const bool may_be_refusal =
          kind == gpu && record.limits.address_space && !is_job_traced(record);
      return {{kind, !may_be_warning && !may_be_refusal}};
    }
  }
  // No refusal explains that a thread could not start.
  if (has_failed && is_job_traced(record) && find_log_match(record, thread) != nullptr) {
    return {{processes, false}};
  }
  return std::nullopt;
}

}  // namespace

std::optional<Diagnosis> diagnose_other_limit(const Record& record) {
  const auto failed = find_failed_step(record);
  auto limit = find_limit_in_output(record);
  if (failed && failed->step.shm_full) limit = {MessageKind::shm};
  if (failed && failed->step.stack_overflow && !limit) limit = {MessageKind::stack, false};
  if (!limit) return std::nullopt;
  Diagnosis diagnosis{Verdict::failed_other};
  if (limit->kind == MessageKind::java_heap) {
    limit->java_heap = find_java_heap_size(record);
    if (!limit->java_heap) diagnosis.recommendation = recommend_larger_default_heap(record);
    limit->is_heap_sized_by_limit = diagnosis.recommendation.next_request.has_value();
  }
  diagnosis.findings.emplace_back(*limit);
  if (failed) diagnosis.findings.emplace_back(*failed);
  return diagnosis;
}

}  // namespace pbsmem

// Jobs that the site's policy, the kernel or the scheduler ended for their memory.

#include <algorithm>

#include "diagnosis/rules.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// By the scheduler's message, or else by the exit status and the figures.
std::optional<finding::SchedulerKilled> find_scheduler_kill(const Record& record) {
  for (const auto& [kind, resource] : {std::pair{MessageKind::killed_mem, "mem"},
                                       {MessageKind::killed_vmem, "vmem"},
                                       {MessageKind::killed_pvmem, "pvmem"},
                                       {MessageKind::killed_swap, ""}}) {
    if (const LogMatch* match = find_log_match(record, kind)) {
      return {{.resource = resource, .counted = match->size}};
    }
  }
  const auto kill = get_adapter(record.scheduler).infer_memory_kill(record);
  if (!kill) return std::nullopt;
  return {{std::string(kill->resource), kill->is_certain}};
}

void raise_process_requirement(MemoryRequirement& requirement, finding::SchedulerKilled& kill,
                               const Record& record) {
  kill.requested = record.request.pvmem;
  kill.counted = record.peaks.process_vmem;
  const Bytes limit = kill.requested.value_or(0_B);
  requirement.process_vmem.raise_size_to({limit, multiply_bytes_saturating(limit, 2)});
  kill.counted_own_processes =
      record.interactive && kill.counted < limit &&
      get_adapter(record.scheduler).get_traits().counts_mom_in_interactive_job;
  // They reach about 800 MB on a MOM that has run a few jobs.
  if (kill.counted_own_processes) requirement.process_vmem.raise_size_to(RequiredSize(1_GiB));
}

void raise_total_requirement(MemoryRequirement& requirement, finding::SchedulerKilled& kill,
                             const Record& record) {
  const bool is_mem = kill.resource == "mem";
  const auto measured = is_mem ? record.peaks.summed_rss : record.peaks.summed_vmem;
  kill.requested = is_mem ? record.request.mem : record.request.vmem;
  if (!kill.counted) kill.counted = measured;
  // The job was cut short, so what was measured may be far from its requirement.
  const RequiredSize total(std::max(kill.counted, measured).value_or(0_B),
                           multiply_bytes_saturating(kill.requested.value_or(0_B), 2));
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const double share = 1.0 * count_node_cores(record, record.nodes[i]) / count_job_cores(record);
    (is_mem ? requirement.nodes[i].mem : requirement.nodes[i].vmem)
        .raise_size_to(total.scale_bytes(share));
  }
}

}  // namespace

std::optional<Diagnosis> diagnose_policy_breach(const Record& record) {
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  // A kill outranks a warning; then the largest excess wins.
  const auto get_rank = [&record](std::size_t index) {
    const PolicyBreach& breach = *record.nodes[index].breach;
    return std::pair(breach.killed, breach.used - breach.allowance);
  };
  std::optional<std::size_t> worst;
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const auto& breach = record.nodes[i].breach;
    if (!breach || breach->audit) continue;
    requirement.raise_physical_size(i, RequiredSize(breach->used));
    if (!worst || get_rank(i) > get_rank(*worst)) worst = i;
  }
  if (!worst) return std::nullopt;
  return Diagnosis{get_rank(*worst).first ? Verdict::policy_killed : Verdict::used_too_much,
                   {finding::PolicyBreached{*worst}},
                   recommend_request(record, requirement, AdviceMode::raise)};
}

std::optional<Diagnosis> diagnose_oom_kill(const Record& record) {
  using enum finding::OomKilled::Cause;
  const auto node = std::ranges::find_if(
      record.nodes, [](const NodeReport& each) { return each.measurement.oom_kill.has_value(); });
  if (node == record.nodes.end()) return std::nullopt;
  const auto index = static_cast<std::size_t>(node - record.nodes.begin());
  const OomKill& kill = *node->measurement.oom_kill;
  const Bytes held = get_unreclaimable_peak(node->measurement.peaks);
  const auto ram = node->machine.ram;
  const auto cause = kill.by_cgroup                         ? own_usage
                     : is_usage_within_share(record, *node) ? other_jobs
                     : ram && held > ram->scale_bytes(0.8)  ? node_too_small
                                                            : own_usage;
  Diagnosis diagnosis{Verdict::oom_killed, {finding::OomKilled{index, cause}}};
  const Bytes reached = kill.by_cgroup ? kill.cgroup_limit.value_or(held) : held;
  if (cause != own_usage || reached <= 0_B) return diagnosis;
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  requirement.raise_physical_size(index, {reached, multiply_bytes_saturating(reached, 2)});
  diagnosis.recommendation = recommend_request(record, requirement, AdviceMode::reserve);
  return diagnosis;
}

std::optional<Diagnosis> diagnose_scheduler_kill(const Record& record) {
  const auto exit = decode_job_exit(record);
  if (!exit || record.standalone ||
      (exit->cause != TerminationCause::memory_kill &&
       exit->cause != TerminationCause::signalled)) {
    return std::nullopt;
  }
  auto kill = find_scheduler_kill(record);
  if (!kill) return std::nullopt;
  MemoryRequirement requirement = compute_requirement(record, MappedFiles::excluded);
  if (kill->resource == "pvmem") {
    raise_process_requirement(requirement, *kill, record);
  } else if (!kill->resource.empty()) {
    raise_total_requirement(requirement, *kill, record);
  }
  const AdviceMode mode = kill->resource.empty() ? AdviceMode::reserve : AdviceMode::raise;
  return Diagnosis{
      Verdict::scheduler_killed, {*kill}, recommend_request(record, requirement, mode)};
}

}  // namespace pbsmem

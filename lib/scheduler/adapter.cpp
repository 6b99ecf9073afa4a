#include "scheduler/adapter.hpp"

#include <algorithm>
#include <array>

#include "base/file.hpp"
#include "model/record_queries.hpp"
#include "scheduler/hook_call.hpp"
#include "scheduler/openpbs/openpbs_adapter.hpp"
#include "scheduler/torque/torque_adapter.hpp"

namespace pbsmem {
namespace {

/// An editor's, an admin's or a package manager's copy, which no job type is meant to run.
bool has_backup_suffix(const std::filesystem::path& name) {
  constexpr std::array<std::string_view, 10> kSuffixPrefixes{
      ".bak", ".backup", ".old", ".orig", ".new", ".save", ".rpm", ".dpkg-", ".pbsmem", ".sh"};
  const std::string suffix = name.extension();
  return std::ranges::any_of(kSuffixPrefixes, [&suffix](std::string_view prefix) {
    return prefix == ".sh" ? suffix == prefix : suffix.starts_with(prefix);
  });
}

}  // namespace

const SchedulerAdapter& get_adapter(Scheduler scheduler) {
  static const TorqueAdapter kTorque;
  static const OpenPbsAdapter kOpenPbs;
  if (scheduler == Scheduler::openpbs) return kOpenPbs;
  return kTorque;
}

Scheduler get_submit_filter_scheduler() { return Scheduler::torque; }

std::vector<std::string_view> list_scheduler_cgroup_names() {
  return {"torque", "pbs_jobs.service", "pbspro.service", "pbspro.slice"};
}

ResourceSemantics get_resource_semantics(Scheduler scheduler, const MemoryEnforcement& enforcement,
                                         const Request& request, const NodeAllocation& allocation,
                                         const Peaks& peaks) {
  ResourceSemantics semantics =
      get_adapter(scheduler).get_resource_semantics(request, enforcement, allocation.node_count);
  if (!enforcement.cgroup && semantics.process_sizes_limit_job && request.pvmem) {
    const int cores = allocation.node_cores.value_or(allocation.job_cores.value_or(1));
    semantics.process_sizes_limit_job =
        get_unreclaimable_peak(peaks) <= multiply_bytes_saturating(*request.pvmem, cores);
  }
  return semantics;
}

ResourceSemantics get_resource_semantics(const Record& record) {
  const NodeReport& node = find_highest_usage_node(record);
  NodeAllocation allocation = get_node_allocation(record, node);
  // `pbsmem run` runs a job of several nodes on one.
  if (record.standalone) allocation.node_count = count_requested_nodes(record.request).value_or(1);
  return get_resource_semantics(record.scheduler, record.site.enforcement, record.request,
                                allocation, record.standalone ? Peaks{} : node.measurement.peaks);
}

std::vector<std::string> list_hook_names(Scheduler scheduler,
                                         const std::filesystem::path& mom_priv) {
  const SchedulerTraits& traits = get_adapter(scheduler).get_traits();
  std::vector<std::string> names(traits.hook_names.begin(), traits.hook_names.end());
  if (!traits.has_job_type_hooks) return names;
  for (const std::string& name : list_directory(mom_priv)) {
    if ((is_job_type_hook(name, "prologue") || is_job_type_hook(name, "epilogue")) &&
        !has_backup_suffix(name) && !check_hook_permissions(mom_priv / name)) {
      names.push_back(name);
    }
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace pbsmem

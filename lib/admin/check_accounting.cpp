// Which source of memory totals the node's jobs get, and why.
#include <fmt/format.h>

#include <algorithm>

#include "admin/doctor.hpp"
#include "kernel/own_cgroup.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// The directory in which the scheduler creates its jobs' memory cgroups, if it does.
std::optional<std::filesystem::path> find_scheduler_cgroups(const CgroupLocation& mom_cgroup) {
  for (const std::string_view name : list_scheduler_cgroup_names()) {
    std::filesystem::path directory = mom_cgroup.mount_point / name;
    if (path_exists(directory / "memory.stat")) return directory;
  }
  return std::nullopt;
}

DoctorFindings make_process_accounting_findings(std::string_view reason) {
  return {make_success_finding(fmt::format("processes, since {}", reason))};
}

}  // namespace

DoctorFindings check_accounting(std::optional<pid_t> mom_pid, const std::vector<Config>& configs) {
  const ProcFs proc("/proc", KernelFeatures{});
  if (!mom_pid || !proc.has_process(*mom_pid)) {
    return {make_success_finding("decided by the MOM's cgroup, and the MOM is not running")};
  }
  const auto mom_cgroup =
      find_memory_cgroup(read_control_file(proc.get_path(*mom_pid, "cgroup")), read_mounts());
  if (!mom_cgroup || !path_exists(mom_cgroup->directory / "cgroup.procs")) {
    return make_process_accounting_findings(
        "no cgroup hierarchy with the memory controller is mounted");
  }
  if (const auto directory = find_scheduler_cgroups(*mom_cgroup)) {
    return {
        make_success_finding(fmt::format("cgroup: the scheduler's, in {}", directory->string()))};
  }
  if (std::ranges::none_of(configs, &Config::job_cgroup)) {
    return make_process_accounting_findings("job_cgroup = no");
  }
  const auto plan = plan_own_cgroups(*mom_cgroup, [](const std::string& unit_name) {
    return query_unit_properties(unit_name, Clock::now() + 10s);
  });
  if (!plan) return make_process_accounting_findings(plan.error());
  return {make_success_finding(fmt::format("cgroup: pbsmem's own, {}, in {}",
                                           plan->version == CgroupVersion::v1 ? "v1" : "v2",
                                           plan->parent_directory.string()))};
}

}  // namespace pbsmem

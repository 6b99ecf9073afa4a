// The memory cgroup that pbsmem creates for a job, for accounting only.
//
// In v1 it is MOM_CGROUP/pbsmem/KEY. In v2 it is MOM_CGROUP.pbsmem/KEY, a sibling: enabling a
// controller for the children of the MOM's cgroup would make systemd fail to restart the unit while
// a job runs. The common parent keeps all jobs in one group for every other controller.
#pragma once

#include <expected>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "kernel/cgroup_path.hpp"
#include "kernel/procfs.hpp"

namespace pbsmem {

struct OwnCgroupPlan {
  CgroupVersion version = CgroupVersion::v2;
  std::filesystem::path parent_directory;
  std::string max_task_count;  ///< the MOM's pids.max, for a v2 sibling; otherwise empty
};

/// Returns NAME=VALUE lines with a systemd service's KillMode and the restrictions that its cgroup
/// has through BPF; or an empty string on failure.
using UnitPropertyQuery = std::function<std::string(const std::string& unit_name)>;
std::string query_unit_properties(const std::string& unit_name, Deadline deadline);

/// Where jobs' cgroups can be created without changing their limits or the behaviour of the MOM's
/// unit. The error is the reason why none can be. Changes nothing.
std::expected<OwnCgroupPlan, std::string> plan_own_cgroups(
    const CgroupLocation& mom_cgroup, const UnitPropertyQuery& query_properties);

/// Returns the new directory, or an error message.
std::expected<std::filesystem::path, std::string> create_own_cgroup(const OwnCgroupPlan& plan,
                                                                    std::string_view job_key);

/// Whether a process in `source` can move to the own cgroup `directory` without escaping a limit.
bool can_detach_from_cgroup(const CgroupLocation& source, const std::filesystem::path& directory);
/// Moves the process if can_detach_from_cgroup(). Blocks for up to an RCU grace period.
bool attach_to_own_cgroup(const ProcFs& proc, ProcessId process,
                          const std::filesystem::path& directory);

/// Moves any remaining process to the MOM's cgroup and removes `directory`, and its parent if that
/// is then empty. Returns whether `directory` no longer exists.
bool remove_own_cgroup(const std::filesystem::path& directory);

}  // namespace pbsmem

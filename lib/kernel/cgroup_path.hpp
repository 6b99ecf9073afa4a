// Locates a process's cgroups. `membership` is the text of /proc/PID/cgroup, and `mounts` that of
// /proc/self/mounts.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace pbsmem {

enum class CgroupVersion { v1, v2 };

/// A cgroup in the hierarchy that has the memory controller.
struct CgroupLocation {
  CgroupVersion version = CgroupVersion::v2;
  std::filesystem::path mount_point;
  std::filesystem::path directory;
};

std::string read_mounts();
/// The content of a cgroup's control file without surrounding whitespace; empty if it is missing.
std::string read_control_file(const std::filesystem::path& file);
/// Returns false and sets errno on failure.
bool write_control_file(const std::filesystem::path& file, std::string_view value);

std::optional<CgroupLocation> find_memory_cgroup(std::string_view membership,
                                                 std::string_view mounts);

/// Whether a cgroup of any hierarchy in `membership`, or an ancestor, is the job's.
bool is_in_job_cgroup(std::string_view membership, std::string_view job_id);
/// The directory of the job's memory cgroup, the scheduler's or pbsmem's, if the process is in it
/// or in a descendant.
std::optional<std::filesystem::path> find_job_cgroup(std::string_view membership,
                                                     std::string_view mounts,
                                                     std::string_view job_id);

/// Moves this process out of each cgroup of the job, so that neither the job's limits nor its end
/// affect it. Any other cgroup, such as a container's, is kept.
void detach_from_job_cgroups(std::string_view job_id);

}  // namespace pbsmem

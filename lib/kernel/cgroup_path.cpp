#include "kernel/cgroup_path.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/file.hpp"
#include "base/text.hpp"
#include "kernel/proc_parse.hpp"

namespace pbsmem {
namespace {

/// A line of /proc/PID/cgroup.
struct CgroupMembership {
  std::string_view controllers;  ///< empty in v2
  std::string_view path;         ///< relative to the mount point
};

std::vector<CgroupMembership> parse_memberships(std::string_view text) {
  std::vector<CgroupMembership> memberships;
  for (std::string_view line : split_string(text, '\n')) {
    consume_token(line, ':');
    const std::string_view controllers = consume_token(line, ':');
    // A cgroup outside our cgroup namespace starts with "/..".
    if (line.starts_with('/') && !line.starts_with("/..")) {
      memberships.push_back({controllers, line.substr(1)});
    }
  }
  return memberships;
}

bool has_list_item(std::string_view comma_separated, std::string_view item) {
  return std::ranges::contains(split_string(comma_separated, ','), item);
}

std::optional<std::filesystem::path> find_mount_point(const CgroupMembership& membership,
                                                      std::string_view mounts) {
  std::string_view controllers = membership.controllers;
  const std::string_view controller = consume_token(controllers, ',');
  for (const MountEntry& mount : parse_mounts(mounts)) {
    if (controller.empty() ? mount.type == "cgroup2"
                           : mount.type == "cgroup" && has_list_item(mount.options, controller)) {
      return mount.directory;
    }
  }
  return std::nullopt;
}

/// On a hybrid system the v2 hierarchy lacks the controllers that v1 has.
std::optional<CgroupMembership> find_memory_membership(std::string_view text) {
  std::optional<CgroupMembership> unified;
  for (const CgroupMembership& membership : parse_memberships(text)) {
    if (has_list_item(membership.controllers, "memory")) return membership;
    if (membership.controllers.empty()) unified = membership;
  }
  return unified;
}

/// Decodes systemd's \xNN escapes.
std::string unescape_unit_name(std::string_view name) {
  std::string text;
  while (!name.empty()) {
    unsigned char code = 0;
    const bool is_escape = name.size() >= 4 && name.starts_with("\\x") &&
                           std::from_chars(&name[2], &name[2] + 2, code, 16).ptr == &name[2] + 2;
    text += is_escape ? static_cast<char>(code) : name.front();
    name.remove_prefix(is_escape ? 4 : 1);
  }
  return text;
}

bool is_job_cgroup_name(std::string_view name, std::string_view parent_path,
                        std::string_view job_id) {
  // Torque and OpenPBS use ID; pbsmem uses ID+RUN.
  if (name.substr(0, name.find('+')) == job_id) return true;
  // PBS Pro 19 uses PREFIX-ID.slice.
  if (name.ends_with(".slice")) {
    consume_token(name, '-');
    return unescape_unit_name(name.substr(0, name.rfind('.'))) == job_id;
  }
  // Later versions use pbs_jobs.service/jobs/NUMBER.N under v2.
  return parent_path.ends_with("pbs_jobs.service/jobs/") &&
         consume_token(name, '.') == consume_token(job_id, '.');
}

/// The prefix of `path` that ends with the job's cgroup.
std::optional<std::string_view> find_job_prefix(std::string_view path, std::string_view job_id) {
  for (const std::string_view name : split_string(path, '/')) {
    const auto offset = static_cast<std::size_t>(name.data() - path.data());
    if (!name.empty() && !job_id.empty() &&
        is_job_cgroup_name(name, path.substr(0, offset), job_id)) {
      return path.substr(0, offset + name.size());
    }
  }
  return std::nullopt;
}

}  // namespace

std::string read_mounts() { return try_read_file("/proc/self/mounts", 16_MiB).value_or(""); }

std::string read_control_file(const std::filesystem::path& file) {
  return std::string(trim_whitespace(try_read_file(file, 16_MiB).value_or("")));
}

bool write_control_file(const std::filesystem::path& file, std::string_view value) {
  const Fd fd(open(file.c_str(), O_WRONLY | O_CLOEXEC));
  return fd && write(fd.get(), value.data(), value.size()) >= 0;
}

std::optional<CgroupLocation> find_memory_cgroup(std::string_view membership,
                                                 std::string_view mounts) {
  const auto memory = find_memory_membership(membership);
  const auto mount_point = memory ? find_mount_point(*memory, mounts) : std::nullopt;
  if (!memory || !mount_point) return std::nullopt;
  return CgroupLocation{memory->controllers.empty() ? CgroupVersion::v2 : CgroupVersion::v1,
                        *mount_point,
                        memory->path.empty() ? *mount_point : *mount_point / memory->path};
}

bool is_in_job_cgroup(std::string_view membership, std::string_view job_id) {
  return std::ranges::any_of(parse_memberships(membership), [job_id](const auto& entry) {
    return find_job_prefix(entry.path, job_id).has_value();
  });
}

std::optional<std::filesystem::path> find_job_cgroup(std::string_view membership,
                                                     std::string_view mounts,
                                                     std::string_view job_id) {
  const auto memory = find_memory_membership(membership);
  if (!memory) return std::nullopt;
  const auto prefix = find_job_prefix(memory->path, job_id);
  const auto mount_point = find_mount_point(*memory, mounts);
  if (!prefix || !mount_point) return std::nullopt;
  return *mount_point / *prefix;
}

void detach_from_job_cgroups(std::string_view job_id) {
  const std::string own_membership = read_control_file("/proc/self/cgroup");
  for (const CgroupMembership& membership : parse_memberships(own_membership)) {
    if (!find_job_prefix(membership.path, job_id)) continue;
    if (const auto mount_point = find_mount_point(membership, read_mounts())) {
      write_control_file(*mount_point / "cgroup.procs", "0");
    }
  }
}

}  // namespace pbsmem

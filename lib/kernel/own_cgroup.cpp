#include "kernel/own_cgroup.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "base/command.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "kernel/cgroup.hpp"
#include "kernel/control.hpp"

namespace pbsmem {
namespace {

constexpr std::string_view kChildName = "pbsmem";
constexpr std::string_view kSiblingSuffix = ".pbsmem";

std::filesystem::path get_mom_cgroup(const std::filesystem::path& job_directory) {
  const std::filesystem::path parent = job_directory.parent_path();
  return parent.parent_path() / (parent.extension() == kSiblingSuffix ? parent.stem() : "");
}

bool has_memory_limit(const std::filesystem::path& directory) {
  return std::ranges::any_of(
      std::array{"memory.max", "memory.high", "memory.swap.max", "memory.limit_in_bytes",
                 "memory.memsw.limit_in_bytes"},
      [&](const char* name) { return read_cgroup_limit(directory / name).has_value(); });
}

/// Whether a v2 control file restricts, weights or protects its cgroup, which a sibling would not
/// inherit. pids.max is exempt: systemd sets it by default, and it is copied.
bool is_non_default_setting(std::string_view name, std::string_view value) {
  if (value.empty() || name == "pids.max" || name.starts_with("cgroup.")) return false;
  if (name.ends_with(".weight")) return value != "100" && value != "default 100";
  if (name == "memory.min" || name == "memory.low" || name == "memory.oom.group") {
    return value != "0";
  }
  if (name == "cpuset.cpus" || name == "cpuset.mems" || name == "io.latency") return true;
  if (!name.ends_with(".max") && !name.ends_with(".high")) return false;
  // cpu.max is "QUOTA PERIOD"; io.max, rdma.max and misc.max have a line of limits for each device.
  if (name == "cpu.max") return !value.starts_with("max");
  if (const auto size = parse_number<std::int64_t>(value)) return Bytes(*size) < 65536_TiB;
  return std::ranges::any_of(split_string(value, '\n'), [](std::string_view line) {
    const auto words = split_string(trim_whitespace(line), ' ');
    return words.size() > 1 && !std::all_of(words.begin() + 1, words.end(),
                                            [](auto word) { return word.ends_with("max"); });
  });
}

std::expected<OwnCgroupPlan, std::string> plan_v1_cgroups(const CgroupLocation& mom) {
  if (read_control_file(mom.directory / "memory.use_hierarchy") != "1" &&
      has_memory_limit(mom.directory)) {
    return std::unexpected(fmt::format("{} has a memory limit, and memory.use_hierarchy is 0",
                                       mom.directory.string()));
  }
  return OwnCgroupPlan{CgroupVersion::v1, mom.directory / kChildName};
}

std::expected<OwnCgroupPlan, std::string> plan_v2_cgroups(
    const CgroupLocation& mom, const UnitPropertyQuery& query_properties) {
  const bool is_root = mom.directory == mom.mount_point;
  const std::filesystem::path parent = is_root ? mom.directory : mom.directory.parent_path();
  const std::string controllers = read_control_file(parent / "cgroup.subtree_control");
  if (!std::ranges::contains(split_string(controllers, ' '), "memory")) {
    return std::unexpected(
        fmt::format("the memory controller is not enabled in {}", parent.string()));
  }
  if (is_root) return OwnCgroupPlan{CgroupVersion::v2, parent / kChildName};

  const std::string unit_name = mom.directory.filename();
  if (!unit_name.ends_with(".service")) {
    return std::unexpected(fmt::format("the MOM's cgroup {} is not a systemd service", unit_name));
  }
  for (const std::string& name : list_directory(mom.directory)) {
    // The name test avoids reading the statistics files.
    if (!is_non_default_setting(name, "1")) continue;
    const std::string value = read_control_file(mom.directory / name);
    if (is_non_default_setting(name, value)) {
      return std::unexpected(fmt::format("{} sets {} to {}, which a job would escape", unit_name,
                                         name, sanitize_ascii(value)));
    }
  }
  const std::string properties = query_properties(unit_name);
  if (!properties.contains("KillMode=")) {
    return std::unexpected(fmt::format("systemctl did not report the KillMode of {}", unit_name));
  }
  for (const std::string_view line : split_string(properties, '\n')) {
    if (line.ends_with('=') || line == "DevicePolicy=auto" || line == "KillMode=process" ||
        line == "KillMode=none") {
      continue;
    }
    return std::unexpected(
        fmt::format("{} has {}, which a job would escape", unit_name, sanitize_ascii(line)));
  }
  return OwnCgroupPlan{CgroupVersion::v2, parent / fmt::format("{}{}", unit_name, kSiblingSuffix),
                       read_control_file(mom.directory / "pids.max")};
}

}  // namespace

std::string query_unit_properties(const std::string& unit_name, Deadline deadline) {
  try {
    const auto result =
        run_command({"/bin/systemctl", "show",
                     "--property=KillMode,DevicePolicy,DeviceAllow,IPAddressDeny", "--", unit_name},
                    deadline);
    return result && result->status == 0 ? std::string(trim_whitespace(result->output)) : "";
  } catch (const Error&) {
    return "";
  }
}

std::expected<OwnCgroupPlan, std::string> plan_own_cgroups(
    const CgroupLocation& mom_cgroup, const UnitPropertyQuery& query_properties) {
  if (access((mom_cgroup.directory / "cgroup.procs").c_str(), W_OK) != 0) {
    return std::unexpected(fmt::format("{} is not writable", mom_cgroup.directory.string()));
  }
  return mom_cgroup.version == CgroupVersion::v1 ? plan_v1_cgroups(mom_cgroup)
                                                 : plan_v2_cgroups(mom_cgroup, query_properties);
}

std::expected<std::filesystem::path, std::string> create_own_cgroup(const OwnCgroupPlan& plan,
                                                                    std::string_view job_key) {
  // The hook's umask would hide the limits from runtimes, such as the JVM, that read them.
  const auto make_directory = [](const std::filesystem::path& path) {
    return (mkdir(path.c_str(), 0755) == 0 || errno == EEXIST) && chmod(path.c_str(), 0755) == 0;
  };
  const std::filesystem::path& parent = plan.parent_directory;
  std::filesystem::path directory = parent / job_key;
  // Another job's remove_own_cgroup() can remove the parent, and a third job recreate it, while it
  // is empty. So the parent is configured once it has this child.
  bool is_created = false;
  for (int attempt = 0; attempt < 3 && !is_created; ++attempt) {
    is_created = make_directory(parent) && make_directory(directory);
  }
  if (is_created &&
      (plan.version == CgroupVersion::v1 ||
       write_control_file(parent / "cgroup.subtree_control", "+memory")) &&
      (plan.max_task_count.empty() ||
       write_control_file(parent / "pids.max", plan.max_task_count))) {
    return directory;
  }
  const std::string cause = std::generic_category().message(errno);
  remove_own_cgroup(directory);
  return std::unexpected(fmt::format("create cgroup {}: {}", directory.string(), cause));
}

bool can_detach_from_cgroup(const CgroupLocation& source, const std::filesystem::path& directory) {
  if (source.directory / "" == get_mom_cgroup(directory) / "") return true;
  // In v2 a move changes every controller, and takes the process out of its logind session.
  if (source.version == CgroupVersion::v2) return source.directory == source.mount_point;
  // Any other source must be the root or an ssh login: a scheduler's cgroup is never left.
  const std::string name = source.directory.filename();
  if (source.directory != source.mount_point && !name.starts_with("session-") &&
      !name.starts_with("ssh") && !name.ends_with(".slice")) {
    return false;
  }
  if (name.ends_with(".slice") && !name.starts_with("user") && name != "system.slice") return false;
  for (std::filesystem::path level = source.directory;
       !directory.native().starts_with((level / "").native()); level = level.parent_path()) {
    if (has_memory_limit(level)) return false;
  }
  return true;
}

bool attach_to_own_cgroup(const ProcFs& proc, ProcessId process,
                          const std::filesystem::path& directory) {
  const auto source =
      find_memory_cgroup(read_control_file(proc.get_path(process.pid, "cgroup")), read_mounts());
  return source && can_detach_from_cgroup(*source, directory) &&
         is_process_present(proc, process) &&
         write_control_file(directory / "cgroup.procs", fmt::to_string(process.pid));
}

bool remove_own_cgroup(const std::filesystem::path& directory) {
  // A remaining process can fork while its siblings are moved.
  constexpr int kMaxAttempts = 8;
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    if (rmdir(directory.c_str()) == 0 || errno == ENOENT) {
      rmdir(directory.parent_path().c_str());
      return true;
    }
    const std::string pids = read_control_file(directory / "cgroup.procs");
    for (const std::string_view pid : split_string(pids, '\n')) {
      // 0 is a process of another PID namespace; written back, it would mean this process.
      if (pid != "0") write_control_file(get_mom_cgroup(directory) / "cgroup.procs", pid);
    }
  }
  return false;
}

}  // namespace pbsmem

#include "lifecycle/job_cgroup.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"
#include "kernel/own_cgroup.hpp"

namespace pbsmem {
namespace {

/// systemctl takes longer than the rest of the prologue, so it runs once for each MOM process.
std::string get_cached_unit_properties(const std::string& unit_name, ProcessId mom,
                                       const CheckpointStore& store, Deadline deadline) {
  const std::filesystem::path cache = store.get_path() / "unit-properties";
  const std::string cache_key = fmt::format("{} {} {} ", get_boot_id(), mom.pid, mom.started);
  const std::string cached = try_read_file(cache, 4_KiB).value_or("");
  if (cached.starts_with(cache_key)) return cached.substr(cache_key.size());
  std::string properties = query_unit_properties(unit_name, deadline);
  try {
    if (!properties.empty()) replace_file(cache, cache_key + properties);
  } catch (const Error& error) {
    log_message_async(Severity::warning, error.what());
  }
  return properties;
}

/// rmdir fails while a cgroup has a process. A key ends with the time of its prologue, which
/// creates the cgroup before it saves the checkpoint.
void remove_stale_cgroups(const std::filesystem::path& parent, const CheckpointStore& store) {
  constexpr auto kMaxPrologueDuration = 5s;
  for (const std::string& name : list_directory(parent)) {
    const auto start_count = parse_number<Clock::rep>(name.substr(name.rfind('+') + 1));
    if (start_count &&
        Clock::now() - Instant(Clock::duration(*start_count)) > kMaxPrologueDuration &&
        !path_exists(store.get_jobs_directory() / name)) {
      rmdir((parent / name).c_str());
    }
  }
}

}  // namespace

std::string create_job_cgroup(const Checkpoint& checkpoint, const ProcFs& proc,
                              const CheckpointStore& store, Deadline deadline) {
  const std::string mounts = read_mounts();
  const auto read_membership = [&proc](pid_t pid) {
    return read_control_file(proc.get_path(pid, "cgroup"));
  };
  const auto mom_cgroup = find_memory_cgroup(read_membership(checkpoint.mom), mounts);
  if (!mom_cgroup) return "";
  const auto mom = proc.read_stat(checkpoint.mom);
  if (!mom) return "";
  const pid_t first_pid = checkpoint.starter.value_or(mom->id).pid;
  if (find_job_cgroup(read_membership(first_pid), mounts, checkpoint.job.id)) return "";
  const auto plan = plan_own_cgroups(*mom_cgroup, [&](const std::string& unit_name) {
    return get_cached_unit_properties(unit_name, mom->id, store, deadline);
  });
  if (!plan) return "";

  remove_stale_cgroups(plan->parent_directory, store);
  const auto directory = create_own_cgroup(*plan, checkpoint.key);
  if (!directory) {
    log_message_async(Severity::warning,
                      fmt::format("job {}: {}", checkpoint.job.id, directory.error()));
    return "";
  }
  if (checkpoint.starter && !attach_to_own_cgroup(proc, *checkpoint.starter, *directory)) {
    remove_own_cgroup(*directory);
    return "";
  }
  return *directory;
}

}  // namespace pbsmem

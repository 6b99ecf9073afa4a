// Learning the site's scheduler, limits and enforcement. Never throws: what fails stays unknown.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/time.hpp"
#include "model/record.hpp"

namespace pbsmem {

struct SchedulerInstallation {
  Scheduler scheduler = Scheduler::torque;
  std::string client_directory;  ///< holds qsub and qstat
};

/// The scheduler whose qsub is on PATH, or that pbs.conf names. Runs no program.
std::optional<SchedulerInstallation> detect_installation();

/// Runs `qsub --version`, so call it only if a ResourceSetting is overridden.
std::optional<bool> query_first_directive_wins(const SchedulerInstallation& installation,
                                               Deadline deadline);

/// The scheduler that owns a MOM's private directory.
Scheduler detect_mom_scheduler(const std::filesystem::path& mom_priv);
/// pbs.conf's, if it names one; otherwise the schedulers' defaults.
std::vector<std::filesystem::path> list_mom_priv_candidates();

/// For a user's command: all queues and nodes, cached in `cache_file` for 10 minutes.
SiteInfo load_site_info(const SchedulerInstallation& installation,
                        const std::filesystem::path& cache_file, Deadline deadline);

/// For root on a job's node: all queues and the local node. Queries the server only
/// if the cache under `state_directory` is older than `max_age` and `deadline` has not passed.
SiteInfo load_site_info(const Job& job, const std::filesystem::path& state_directory,
                        Seconds max_age, Deadline deadline);

/// The settings of the job's script, on its first node. A resource that the script does not explain
/// is attributed to the command line. Calls `query_arguments` only if the job file is ambiguous.
std::vector<ResourceSetting> read_resource_settings(
    const Job& job, const std::function<std::string()>& query_arguments);

/// Sets `site`, `resource_settings` and `queue_defaults` of a first node's record, whose exit
/// status and breaches are known. With a past `deadline` it reads only local files.
void add_scheduler_context(Record& record, const Job& job,
                           const std::filesystem::path& state_directory, Deadline deadline);

/// A bound of a queue that a request violates. Sizes are in bytes, and walltime in seconds.
struct QueueViolation {
  std::string_view resource;  ///< "pvmem", "ncpus", "procct", "nodect", "walltime"
  std::int64_t requested = 0;
  std::int64_t bound = 0;  ///< a minimum if it is above `requested`
  bool is_size = false;
};

/// Why `queue` would refuse `request`. `settings` gives the walltime.
std::optional<QueueViolation> find_queue_violation(const QueueInfo& queue, const Request& request,
                                                   const std::vector<ResourceSetting>& settings);

/// An open queue that accepts the request, or null.
const QueueInfo* find_accepting_queue(const SiteInfo& site, const Request& request,
                                      const std::vector<ResourceSetting>& settings);

}  // namespace pbsmem

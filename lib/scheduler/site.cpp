#include "scheduler/site.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <functional>
#include <thread>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/job_file.hpp"
#include "scheduler/script.hpp"
#include "scheduler/server.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kMaxSiteCacheSize = 32_MiB;
constexpr Seconds kSiteCacheLifetime = 10min;
/// For a job that may be told to request more, where an outdated maximum costs a submission.
constexpr Seconds kSiteCacheLifetimeAfterFailure = 30s;

bool is_cache_unexpired(const std::filesystem::path& path, Seconds max_age) {
  std::error_code error;
  const auto modified = std::filesystem::last_write_time(path, error);
  return !error && std::chrono::abs(std::chrono::file_clock::now() - modified) < max_age;
}

/// Only one process refreshes the cache. Others use the old content, or wait if there is none. A
/// failed query renews the old content, so that an unresponsive server delays one job per
/// `max_age`.
std::string read_cached_status(const std::filesystem::path& path, Seconds max_age,
                               Deadline deadline,
                               const std::function<std::optional<std::string>()>& query_status) {
  const auto read_cache = [&path] { return try_read_file(path, kMaxSiteCacheSize).value_or(""); };
  if (Clock::now() >= deadline || is_cache_unexpired(path, max_age)) return read_cache();
  Fd lock;
  try {
    lock = open_file(path.string() + ".lock", O_RDWR | O_CREAT | O_NOFOLLOW);
  } catch (const Error&) {
    return query_status().value_or("");
  }
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    if (path_exists(path) || Clock::now() >= deadline) return read_cache();
    std::this_thread::sleep_for(20ms);
  }
  if (is_cache_unexpired(path, max_age)) return read_cache();
  std::string status = query_status().value_or(read_cache());
  try {
    replace_file(path, status);
  } catch (const Error&) {
    return status;  // the next caller queries again
  }
  return status;
}

/// `node` is a name for pbsnodes, or "-a". Absent unless the queues were listed.
std::optional<std::string> query_site_status(const std::string& client_directory,
                                             const std::string& node, Deadline deadline) {
  const auto queues = run_client_command(client_directory, {"qstat", "-Q", "-f"}, deadline);
  if (!queues) return std::nullopt;
  const auto server = run_client_command(client_directory, {"qstat", "-B", "-f"}, deadline);
  const auto nodes = run_client_command(client_directory, {"pbsnodes", node}, deadline);
  return fmt::format("{}\n{}\n{}\n", *queues, server.value_or(""), nodes.value_or(""));
}

/// Whether the setting, as typed, could have led to the value that the job ran with.
bool matches_effective_value(const ResourceSetting& setting, const std::string& value,
                             Scheduler scheduler) {
  if (setting.name == "walltime") return parse_walltime(setting.value) == parse_walltime(value);
  const auto parse_value = [&](const std::string& text) {
    return parse_request_ignoring_errors(setting.name + "=" + text, scheduler);
  };
  Request typed = parse_value(setting.value);
  const Request effective = parse_value(value);
  if (setting.name == "select") {
    // The server completes each chunk with its defaults.
    if (count_requested_nodes(typed) != count_requested_nodes(effective)) return false;
    typed.select = effective.select;
    if (!setting.value.contains("ncpus=")) typed.ncpus = effective.ncpus;
    if (!typed.mem) typed.mem = effective.mem;
    if (!typed.vmem) typed.vmem = effective.vmem;
  }
  // The server rounds a size that it divides among nodes.
  if (typed.mem && effective.mem &&
      std::max(*typed.mem, *effective.mem) - std::min(*typed.mem, *effective.mem) < 1_MiB) {
    typed.mem = effective.mem;
  }
  return typed == effective;
}

std::vector<ResourceSetting> read_script_settings(const Job& job) {
  constexpr std::size_t kMaxHeaderLength = 262'144;
  return parse_script(read_job_script(job).substr(0, kMaxHeaderLength), "script",
                      {.scheduler = job.scheduler, .skips_invalid_lines = true})
      .resource_settings;
}

/// The tasks of an array have the same arguments, so the last array's are kept.
std::string load_submit_arguments(const Job& job, const std::filesystem::path& cache_file,
                                  Deadline deadline) {
  // Only the parent has the attribute.
  const Job parent{.id = get_array_parent_id(job.id), .client_dir = job.client_dir};
  const std::string key = parent.id + '\n';
  const std::string cached = try_read_file(cache_file, 1_MiB).value_or("");
  if (cached.starts_with(key)) return cached.substr(key.size());
  std::string arguments =
      get_adapter(job.scheduler).query_job_attribute(parent, "Submit_arguments", deadline);
  try {
    if (job.id.contains('[') && !cache_file.empty()) replace_file(cache_file, key + arguments);
  } catch (const Error&) {
    return arguments;  // the next task queries again
  }
  return arguments;
}

/// The sizes that the job took from its queue. Their settings, which nobody typed, are removed.
std::optional<Request> extract_queue_defaults(Record& record, const QueueInfo& queue) {
  std::vector<ResourceSetting>& settings = record.resource_settings;
  std::vector<ResourceSetting> script_settings = settings;
  std::erase_if(script_settings,
                [](const ResourceSetting& setting) { return setting.line == kCommandLine; });
  const Request typed = build_request(script_settings, record.scheduler);
  const Request& request = record.request;
  // The default may be for each chunk.
  const int chunk_count = request.select.empty() ? 1 : count_requested_nodes(request).value_or(1);
  Request defaults;
  for (const MemoryResource& resource : kMemoryResources) {
    const auto size = request.*resource.size;
    const auto default_size = queue.defaults.*resource.size;
    if (!default_size || typed.*resource.size) continue;
    if (size != default_size &&
        (resource.name != "mem" || size != multiply_bytes_saturating(*default_size, chunk_count)))
      continue;
    defaults.*resource.size = size;
    std::erase_if(settings,
                  [&](const ResourceSetting& setting) { return setting.name == resource.name; });
  }
  std::erase_if(settings, [&queue](const ResourceSetting& setting) {
    return setting.line == kCommandLine &&
           ((setting.name == "nodes" && setting.value == queue.defaults.nodes) ||
            (setting.name == "ncpus" && parse_number<int>(setting.value) == queue.defaults.ncpus));
  });
  return defaults == Request{} ? std::nullopt : std::optional(defaults);
}

/// OpenPBS converts a job-wide request to select=, but refuses select= beside it.
void restore_job_wide_request(Record& record) {
  const auto has_setting = [&record](const char* name) {
    return find_setting(record.resource_settings, name) != nullptr;
  };
  if (has_setting("select") ||
      std::ranges::none_of(std::array{"nodes", "ncpus", "mem", "vmem"}, has_setting))
    return;
  record.request.select.clear();
  if (const ResourceSetting* nodes = find_setting(record.resource_settings, "nodes")) {
    record.request.nodes = nodes->value;
  }
}

}  // namespace

SiteInfo load_site_info(const SchedulerInstallation& installation,
                        const std::filesystem::path& cache_file, Deadline deadline) {
  std::error_code error;
  std::filesystem::create_directories(cache_file.parent_path(), error);
  const std::string status = read_cached_status(cache_file, kSiteCacheLifetime, deadline, [&] {
    return query_site_status(installation.client_directory, "-a", deadline);
  });
  return build_site_info(installation.scheduler, parse_site_status(status));
}

SiteInfo load_site_info(const Job& job, const std::filesystem::path& state_directory,
                        Seconds max_age, Deadline deadline) {
  const SchedulerAdapter& adapter = get_adapter(job.scheduler);
  const MemoryEnforcement local =
      adapter.read_enforcement(job, read_job_attributes(job).value_or(JobAttributes{}));
  const auto query_status = [&] {
    auto status = query_site_status(job.client_dir, job.node, deadline);
    if (status && !local.summed_rss) {
      // The comment identifies the scheduling daemon.
      *status += fmt::format("Job Id: any\n    comment = {}\n",
                             sanitize_ascii(adapter.query_job_attribute(job, "comment", deadline)));
    }
    return status;
  };
  // Without the cache, every job would query the server.
  const bool has_cache = !check_root_ownership(state_directory);
  const std::string status = has_cache ? read_cached_status(state_directory / "site-status",
                                                            max_age, deadline, query_status)
                                       : "";
  SiteInfo site = build_site_info(job.scheduler, parse_site_status(status));
  for (const auto flag : {&MemoryEnforcement::cgroup, &MemoryEnforcement::cgroup_swap,
                          &MemoryEnforcement::summed_rss}) {
    if ((local.*flag).has_value()) site.enforcement.*flag = local.*flag;
  }
  return site;
}

std::vector<ResourceSetting> read_resource_settings(
    const Job& job, const std::function<std::string()>& query_arguments) {
  const auto attributes = read_job_attributes(job);
  if (!attributes) return {};
  std::vector<ResourceSetting> settings;
  try {
    settings = read_script_settings(job);
  } catch (const Error&) {
    return {};
  }
  const JobAttributes resources =
      get_adapter(job.scheduler).get_submitted_resources(*attributes, settings, query_arguments);
  for (const char* name :
       {"select", "nodes", "procs", "ncpus", "tasks", "mem", "pmem", "vmem", "pvmem", "walltime"}) {
    const auto value = resources.find(name);
    if (value == resources.end()) continue;
    // Matching by value also covers Torque 2.5, where the first line wins.
    const auto source = std::ranges::find_if(settings, [&](const ResourceSetting& setting) {
      return setting.name == name && matches_effective_value(setting, value->second, job.scheduler);
    });
    const ResourceSetting* current = find_setting(settings, name);
    if (current != nullptr && (current->name == "tasks" ||
                               matches_effective_value(*current, value->second, job.scheduler)))
      continue;
    for (ResourceSetting& setting : settings) setting.is_overridden |= setting.name == name;
    if (source != settings.end()) {
      source->is_overridden = false;
    } else {
      settings.push_back({name, value->second, kCommandLine});
    }
  }
  return settings;
}

void add_scheduler_context(Record& record, const Job& job,
                           const std::filesystem::path& state_directory, Deadline deadline) {
  const bool has_failed =
      record.exit_status != 0 || std::ranges::any_of(record.nodes, [](const NodeReport& node) {
        return node.breach.has_value();
      });
  record.site =
      load_site_info(job, state_directory,
                     has_failed ? kSiteCacheLifetimeAfterFailure : kSiteCacheLifetime, deadline);
  record.resource_settings = read_resource_settings(job, [&] {
    return load_submit_arguments(
        job, check_root_ownership(state_directory) ? "" : state_directory / "array-arguments",
        deadline);
  });
  if (!record.request.select.empty()) restore_job_wide_request(record);
  if (const QueueInfo* queue = record.site.find_queue(record.queue)) {
    record.queue_defaults = extract_queue_defaults(record, *queue);
    return;
  }
  // With the defaults unknown, a value that no script line explains may be one of them.
  std::vector<ResourceSetting>& settings = record.resource_settings;
  const std::vector<ResourceSetting> all_settings = settings;
  std::erase_if(settings, [&all_settings](const ResourceSetting& setting) {
    return setting.line == kCommandLine && setting.name != "walltime" &&
           std::ranges::count(all_settings, setting.name, &ResourceSetting::name) == 1;
  });
}

}  // namespace pbsmem

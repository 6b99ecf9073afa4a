// OpenPBS's files and client output.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/file.hpp"
#include "base/text.hpp"
#include "scheduler/hosts.hpp"
#include "scheduler/job_file.hpp"
#include "scheduler/openpbs/openpbs_adapter.hpp"
#include "scheduler/script.hpp"
#include "scheduler/server.hpp"

namespace pbsmem {
namespace {

/// The last "$enforce mem" or "$enforce !mem" decides.
bool is_mem_enforced(const MomConfig& mom) {
  bool is_enforced = false;
  const auto values = mom.directives.find("enforce");
  if (values == mom.directives.end()) return false;
  for (const std::string& value : values->second) {
    const std::string name = value.substr(0, value.find_first_of(" \t"));
    if (name == "mem" || name == "!mem") is_enforced = name == "mem";
  }
  return is_enforced;
}

/// The configuration of an enabled pbs_cgroups hook, under any name; null if there is none.
nlohmann::json read_cgroup_hook_config(const std::filesystem::path& hook_directory) {
  for (const std::string& name : list_directory(hook_directory)) {
    std::filesystem::path path = hook_directory / name;
    if (path.extension() != ".HK" ||
        try_read_file(path, 64_KiB).value_or("").contains("enabled=false")) {
      continue;
    }
    auto config = nlohmann::json::parse(
        try_read_file(path.replace_extension(".CF"), 1_MiB).value_or(""), nullptr, false);
    if (config.contains("cgroup")) return config;
  }
  return {};
}

bool is_controller_enabled(const nlohmann::json& config, std::string_view controller) {
  const nlohmann::json::json_pointer pointer(fmt::format("/cgroup/{}/enabled", controller));
  // A string is a condition on the host, which may hold here.
  return config.contains(pointer) && config.at(pointer) != false;
}

/// Whether `select` could be the server's conversion of a job-wide request: "ncpus=" gives
/// place=pack and one chunk, and "nodes=" gives place=scatter.
bool is_possible_conversion(const std::string& select, const std::string& place) {
  return place.starts_with("scatter") ||
         (place == "pack" && select.starts_with("1:") && !select.contains('+'));
}

}  // namespace

std::string OpenPbsAdapter::query_job_attribute(const Job& job, const std::string& name,
                                                Deadline deadline) const {
  const std::string status = run_job_command(job, {"qstat", "-f"}, deadline).value_or("");
  const std::string label = fmt::format("\n    {} = ", name);
  // In Variable_List, the user's newlines can imitate any line. Submit_arguments follows it.
  const bool follows_variables = name == "Submit_arguments";
  const std::size_t start = follows_variables ? status.rfind(label) : status.find(label);
  if (start >= (follows_variables ? status.size() : status.find("\n    Variable_List = ")))
    return "";
  std::string_view rest = std::string_view(status).substr(start + label.size());
  std::string value(consume_token(rest, '\n'));
  while (rest.starts_with('\t')) value += consume_token(rest, '\n').substr(1);
  return value;
}

std::string OpenPbsAdapter::get_job_file_stem(const Job& job) const { return job.id; }

void OpenPbsAdapter::complete_hook_job(Job& job, const Variables& /*environment*/) const {
  // The file exists before the prologue, which has only three arguments.
  read_job_file(job, Clock::now());
}

void OpenPbsAdapter::apply_own_attributes(Job& job, const JobAttributes& attributes) const {
  if (job.run.empty()) job.run = get_attribute(attributes, "run_count");
  job.umask = parse_umask(get_attribute(attributes, "umask"), 8);
  job.variables = parse_variable_list(get_attribute(attributes, "Variable_List"), ',',
                                      attributes.contains(kBinaryForm));
  // The MOM is not sent select=, only the server's completed form of it.
  if (const std::string select = get_attribute(attributes, "schedselect"); !select.empty()) {
    job.request = parse_request_ignoring_errors("select=" + select, job.scheduler, job.request);
  }
  job.request = parse_resource_attributes(select_attributes(attributes, "Resource_List."),
                                          job.scheduler, job.request);
  assign_hosts(job, parse_exec_vnode(get_attribute(attributes, "exec_host2"),
                                     get_attribute(attributes, "exec_vnode")));
}

MemoryEnforcement OpenPbsAdapter::read_enforcement(const Job& job,
                                                   const JobAttributes& /*attributes*/) const {
  const nlohmann::json config =
      read_cgroup_hook_config(std::filesystem::path(job.mom_priv) / "hooks");
  return {.cgroup = is_controller_enabled(config, "memory"),
          .cgroup_swap = is_controller_enabled(config, "memsw"),
          .summed_rss = is_mem_enforced(read_mom_config(job.mom_priv))};
}

void OpenPbsAdapter::apply_site_status(SiteInfo& site, const SiteStatus& status) const {
  site.mail_domain = read_openpbs_setting("PBS_MAIL_HOST_NAME");
  // A job-wide maximum is also the default of a resource that has none.
  for (QueueInfo& queue : site.queues) {
    for (const auto size : {&Request::pmem, &Request::pvmem}) {
      if (!(queue.defaults.*size)) queue.defaults.*size = queue.maximum.resources.*size;
    }
    const auto entry =
        std::ranges::find(status.queues, queue.name, &SiteStatus::AttributesByName::first);
    for (const JobAttributes* source : {&entry->second, &status.server}) {
      const Request chunk = parse_resource_attributes(select_attributes(*source, "default_chunk."),
                                                      Scheduler::openpbs);
      if (!queue.defaults.mem) queue.defaults.mem = chunk.mem;
    }
  }
  // A host's resources are the sum over its vnodes.
  std::map<std::string, NodeInfo> hosts;
  for (const auto& [name, attributes] : status.nodes) {
    const JobAttributes available = select_attributes(attributes, "resources_available.");
    const Request resources = parse_resource_attributes(available, Scheduler::openpbs);
    const std::string host_name = available.contains("host") ? available.at("host") : name;
    NodeInfo& host = hosts.try_emplace(host_name, host_name).first->second;
    if (resources.ncpus) host.cores = std::min(host.cores.value_or(0) + *resources.ncpus, 1 << 20);
    if (resources.mem) host.ram = add_bytes_saturating(host.ram.value_or(0_B), *resources.mem);
  }
  for (auto& entry : hosts) site.nodes.push_back(std::move(entry.second));
}

JobAttributes OpenPbsAdapter::get_submitted_resources(
    const JobAttributes& attributes, std::span<const ResourceSetting> script_settings,
    const ArgumentQuery& query_arguments) const {
  JobAttributes resources = select_attributes(attributes, "Resource_List.");
  const std::string select = get_attribute(attributes, "schedselect");
  const auto has_any_setting = [](std::span<const ResourceSetting> settings,
                                  std::initializer_list<std::string_view> names) {
    return std::ranges::any_of(names,
                               [&](auto name) { return find_setting(settings, name) != nullptr; });
  };
  std::vector<ResourceSetting> settings(script_settings.begin(), script_settings.end());
  // The server refuses a mixture, so one setting in the script decides the form.
  const bool is_ambiguous =
      !has_any_setting(settings, {"select", "place", "nodes", "ncpus", "mem", "vmem"}) &&
      is_possible_conversion(select, get_attribute(resources, "place"));
  if (is_ambiguous) settings = parse_argument_settings(query_arguments());
  if (!has_any_setting(settings, {"nodes", "ncpus", "mem", "vmem"})) {
    for (const char* total : {"ncpus", "mem", "vmem"}) resources.erase(total);
    if (!is_ambiguous || has_any_setting(settings, {"select"})) resources["select"] = select;
  } else if (const ResourceSetting* nodes = find_setting(settings, "nodes")) {
    resources["nodes"] = nodes->value;
    if (find_setting(settings, "ncpus") == nullptr) resources.erase("ncpus");
  }
  // The arguments have the user's own spelling.
  for (const ResourceSetting& setting : settings) {
    if (is_ambiguous && !setting.is_overridden && resources.contains(setting.name))
      resources[setting.name] = setting.value;
  }
  return resources;
}

std::vector<std::string> OpenPbsAdapter::get_default_copy_command() const {
  if (std::string scp = read_openpbs_setting("PBS_SCP"); !scp.empty()) return {scp, "-rpB"};
  if (std::string rcp = read_openpbs_setting("PBS_RCP"); !rcp.empty()) return {rcp, "-rp"};
  return {"scp", "-rpB"};
}

std::string OpenPbsAdapter::read_install_prefix() const { return read_openpbs_setting("PBS_EXEC"); }

}  // namespace pbsmem

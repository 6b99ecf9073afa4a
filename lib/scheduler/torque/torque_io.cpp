// Torque's files, hook environment and client output.
#include <fmt/format.h>

#include <algorithm>
#include <pugixml.hpp>

#include "base/file.hpp"
#include "base/text.hpp"
#include "scheduler/hosts.hpp"
#include "scheduler/server.hpp"
#include "scheduler/torque/torque_adapter.hpp"

namespace pbsmem {
namespace {

/// A build with cgroups also translates -l into req_information.
bool has_task_request(const JobAttributes& attributes) {
  return get_attribute(attributes, "request_version") == "2";
}

/// The argument of -L, as it is typed.
std::string format_task_request(const JobAttributes& attributes) {
  std::string request;
  for (int group = 0;; ++group) {
    const auto get_field = [&](std::string_view name) {
      return get_attribute(attributes, fmt::format("req_information.{}.{}", name, group));
    };
    if (get_field("task_count").empty()) return request;
    request += fmt::format("{}tasks={}", group == 0 ? "" : "+", get_field("task_count"));
    for (const char* name : {"lprocs", "memory", "swap"}) {
      const std::string value = get_field(name);
      if (!value.empty()) request += fmt::format(":{}={}", name, value == "-1" ? "all" : value);
    }
  }
}

/// Identical tasks divide their memory as they do their cores.
void divide_task_memory(Job& job, const JobAttributes& attributes) {
  if (job.hosts.size() > 1 && attributes.contains("req_information.task_count.1")) return;
  std::int64_t cores = 0;
  for (const Host& host : job.hosts) {
    if (!host.cores) return;
    cores += *host.cores;
  }
  for (Host& host : job.hosts) {
    const double fraction = host.cores.value_or(0) / static_cast<double>(cores);
    if (job.request.mem) host.mem = job.request.mem->scale_bytes(fraction);
    if (job.request.vmem) host.vmem = job.request.vmem->scale_bytes(fraction);
  }
}

/// With NUMA support, the entries are boards of hosts. Such a MOM has a mom.layout; the names alone
/// tell if no entry is the local host's but a board of it is.
bool has_numa_boards(const Job& job, const std::vector<Host>& hosts) {
  const auto is_local = [&job](const Host& host) { return is_same_host(host.name, job.node); };
  if (std::ranges::any_of(hosts, is_local)) return false;
  if (!job.mom_priv.empty() && path_exists(job.mom_priv + "/mom.layout")) return true;
  // Several MOMs on one host have aliases of the same form.
  return std::ranges::any_of(merge_numa_boards(hosts), is_local) &&
         !find_mom_instance(job.mom_priv);
}

void assign_torque_hosts(Job& job, std::vector<Host> hosts) {
  if (has_numa_boards(job, hosts)) hosts = merge_numa_boards(hosts);
  // ncpus= reserves a single slot.
  if (hosts.size() == 1) hosts[0].cores = std::max(hosts[0].cores, job.request.ncpus);
  assign_hosts(job, std::move(hosts));
}

}  // namespace

std::string TorqueAdapter::query_job_attribute(const Job& job, const std::string& name,
                                               Deadline deadline) const {
  pugi::xml_document status;
  status.load_string(run_job_command(job, {"qstat", "-f", "-x"}, deadline).value_or("").c_str());
  return status.child("Data").child("Job").child_value(name.c_str());
}

std::string TorqueAdapter::get_job_file_stem(const Job& job) const {
  constexpr std::size_t kMaxStemLength = 61;
  std::string stem = job.id;
  std::ranges::replace(stem, '[', '-');
  std::erase(stem, ']');
  stem = stem.substr(0, kMaxStemLength);
  // One of several MOMs appends its manager port, which follows its service port by default.
  const auto instance = find_mom_instance(job.mom_priv);
  return instance ? fmt::format("{}{}", stem, instance->port + 1) : stem;
}

void TorqueAdapter::complete_hook_job(Job& job, const Variables& environment) const {
  job.workdir = get_attribute(environment, "PBS_O_WORKDIR");
  job.node_index = parse_number<int>(get_attribute(environment, "PBS_NODENUM"));
  if (job.role == NodeRole::sister) return;
  // PBS_NUM_PPN is wrong for named hosts and missing for procs=; the node file is right.
  const auto node_file = try_read_file(get_attribute(environment, "PBS_NODEFILE"), 64_MiB);
  std::vector<Host> hosts = parse_node_file(node_file.value_or(""));
  // With NUMA support it may be the host's name, where the node file has the boards'.
  const std::string first_host = get_attribute(environment, "PBS_MSHOST");
  if (!first_host.empty() && !std::ranges::contains(hosts, first_host, &Host::name))
    job.node = first_host;
  assign_torque_hosts(job, std::move(hosts));
}

void TorqueAdapter::apply_own_attributes(Job& job, const JobAttributes& attributes) const {
  if (job.run.empty()) job.run = get_attribute(attributes, "start_time");
  job.umask = parse_umask(get_attribute(attributes, "umask"), 10);
  const bool is_binary = attributes.contains(kBinaryForm);
  job.variables = parse_variable_list(get_attribute(attributes, "Variable_List"),
                                      is_binary ? '\n' : ',', is_binary);
  job.request = parse_resource_attributes(select_attributes(attributes, "Resource_List."),
                                          job.scheduler, job.request);
  if (has_task_request(attributes)) {
    job.request =
        parse_request_ignoring_errors(format_task_request(attributes), job.scheduler, job.request);
  }
  assign_torque_hosts(job, parse_exec_host(get_attribute(attributes, "exec_host")));
  if (job.request.tasks) divide_task_memory(job, attributes);
}

MemoryEnforcement TorqueAdapter::read_enforcement(const Job& job,
                                                  const JobAttributes& attributes) const {
  if (attributes.empty()) return {};
  const bool has_cgroup =
      attributes.contains("cpuset_string") ||
      (attributes.contains("req_information") && !has_task_request(attributes)) ||
      path_exists("/sys/fs/cgroup/memory/torque/" + job.id);
  return {.cgroup = has_cgroup, .cgroup_swap = has_cgroup};
}

void TorqueAdapter::apply_site_status(SiteInfo& site, const SiteStatus& status) const {
  site.mail_domain = get_attribute(status.server, "mail_domain");
  // Only pbs_sched writes this comment, and unlike Maui it polices no running job.
  if (get_attribute(status.job, "comment").starts_with("Job started on")) {
    site.enforcement.summed_rss = false;
  }
  for (const auto& [name, attributes] : status.nodes) {
    const Variables fields = parse_variable_list(get_attribute(attributes, "status"), ',', false);
    const std::string ram = "mem=" + get_attribute(fields, "physmem");
    site.nodes.push_back({name, parse_number<int>(get_attribute(attributes, "np")),
                          parse_request_ignoring_errors(ram, Scheduler::torque).mem});
    // Only a build with cgroups reports the layout.
    site.enforcement.cgroup =
        site.enforcement.cgroup == true || attributes.contains("total_sockets");
  }
  site.enforcement.cgroup_swap = site.enforcement.cgroup;
}

JobAttributes TorqueAdapter::get_submitted_resources(
    const JobAttributes& attributes, std::span<const ResourceSetting> /*script_settings*/,
    const ArgumentQuery& /*query_arguments*/) const {
  JobAttributes resources = select_attributes(attributes, "Resource_List.");
  if (has_task_request(attributes)) {
    const std::string request = format_task_request(attributes);
    resources["tasks"] = request.substr(request.find('=') + 1);
  }
  return resources;
}

std::vector<std::string> TorqueAdapter::get_default_copy_command() const { return {"scp", "-rpB"}; }

std::string TorqueAdapter::read_install_prefix() const { return {}; }

}  // namespace pbsmem

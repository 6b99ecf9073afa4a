// What Torque's resources, limits and exit statuses mean. Pure.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "scheduler/script.hpp"
#include "scheduler/torque/torque_adapter.hpp"

namespace pbsmem {
namespace {

constexpr auto kTorqueHookNames = std::to_array<std::string_view>(
    {"epilogue", "epilogue.parallel", "prologue", "prologue.parallel"});

// clang-format off
/// The server's own, and those that it passes on to Maui and Moab.
constexpr auto kTorqueResourceNames = std::to_array<std::string_view>({
    "advres", "arch", "cpuclock", "cpupercent", "cput", "ddisk", "deadline", "depend", "dmem",
    "epilogue", "feature", "file", "flags", "gattr", "geometry", "gmetric", "gpus", "gres", "host",
    "hostlist", "image", "jgroup", "jobflags", "latency", "loglevel", "maxmem", "mem", "mics",
    "minpreempttime", "minprocspeed", "minwclimit", "mppdepth", "mppmem", "mppnodes", "mppnppn",
    "mppwidth", "naccesspolicy", "nallocpolicy", "ncpus", "neednodes", "nice", "nodect", "nodes",
    "nodeset", "opsys", "os", "other", "partition", "pcput", "pmem", "pref", "procs",
    "procs_bitmap", "prologue", "pvmem", "qos", "queuejob", "reqattr", "retrycc", "retrycount",
    "rmtype", "select", "sid", "signal", "size", "software", "spriority", "stagein", "tasks",
    "taskdistpolicy", "template", "termsig", "termtime", "tid", "tpn", "trig", "trl", "var",
    "vcores", "vmem", "walltime", "wcrequeue"});
// clang-format on

constexpr SchedulerTraits kTorqueTraits{
    .display_name = "Torque",
    .hook_names = kTorqueHookNames,
    .min_prologue_alarm = 30s,  // the MOM kills a hook 10 s before the alarm
    .has_python_hooks = false,
    .word_size = 4_B,
    .array_option = 't',
    .array_index_variable = "PBS_ARRAYID",
    .resource_names = kTorqueResourceNames,
    .first_directive_wins = false,
    .counts_mom_in_interactive_job = true,
    .ignores_words_after_value = true,
    .has_case_sensitive_resources = true,
    .has_select = false,
    .accepts_days_in_time = true,
    .ascii_prefix_length = 50,
    .orders_hosts_by_chunk = false,
    .expands_output_path = true,
    .applies_usecp_to_local_host = false,
    .has_job_type_hooks = true,
    .kills_interactive_shell = true,
    .accepts_ncpus_alone = false,  // ncpus= reserves one slot
    .prologue_argument_count = 8,
};

/// True if unknown: Torque's limit is then the larger, which is safe to expect.
bool is_single_node_job(const Job& job) {
  if (job.role == NodeRole::sister) return false;
  return job.hosts.empty() ? count_requested_nodes(job.request).value_or(1) == 1
                           : job.hosts.size() == 1;
}

}  // namespace

const SchedulerTraits& TorqueAdapter::get_traits() const { return kTorqueTraits; }

ResourceSemantics TorqueAdapter::get_resource_semantics(const Request& request,
                                                        const MemoryEnforcement& enforcement,
                                                        int node_count) const {
  // The sizes of -L are for cgroups alone.
  if (request.tasks) {
    return {.has_chunk_sizes = true, .vmem_is_resident = true, .mem_limits_summed_rss = false};
  }
  // With cgroups, resources_used.mem is the cgroup's own figure. Without, the MOM polices the sum
  // of a job of several nodes, and Maui may police any job's.
  std::optional<bool> summed_rss = node_count > 1 ? true : enforcement.summed_rss;
  if (enforcement.cgroup == true) summed_rss = false;
  return {.mem_limits_data = node_count == 1,
          .pmem_limits_data = true,
          .mem_limits_summed_rss = summed_rss,
          .process_sizes_limit_job = enforcement.cgroup.value_or(true),
          .process_sizes_scale_by_cores = !request.ncpus};
}

std::optional<SchedulerKill> TorqueAdapter::infer_memory_kill(const Record& record) const {
  if (!record.exit_status) return std::nullopt;
  const auto status = decode_exit_status(record.scheduler, *record.exit_status, record.interactive);
  const Request& request = record.request;
  const Peaks& peaks = record.peaks;
  const bool exceeds_mem =
      request.mem && std::max(peaks.summed_rss, record.scheduler_mem) > request.mem;
  if (status.cause == TerminationCause::memory_kill) {
    if (request.vmem && peaks.summed_vmem > request.vmem) return SchedulerKill{"vmem"};
    // RLIMIT_AS keeps a process within pvmem, so the figures may rule it out.
    const bool is_measured = peaks.process_vmem && !peaks.at_least && !record.interactive;
    if (request.pvmem && (!is_measured || peaks.process_vmem > request.pvmem)) {
      return SchedulerKill{"pvmem"};
    }
    if (request.vmem && (!is_measured || peaks.summed_vmem > request.vmem->scale_bytes(0.5))) {
      return SchedulerKill{"vmem"};
    }
    return SchedulerKill{exceeds_mem || (request.mem && !is_measured) ? "mem" : ""};
  }
  // A kill for mem has qdel's status. The MOM's leaves a message in the log, and Maui's does not.
  const MemoryEnforcement& enforcement = record.site.enforcement;
  if (status.signal != SIGTERM || !exceeds_mem || enforcement.cgroup == true) return std::nullopt;
  if (record.nodes.size() > 1 && !record.nodes.front().output_read) return SchedulerKill{"mem"};
  if (enforcement.summed_rss == false) return std::nullopt;
  return SchedulerKill{.resource = "mem", .is_certain = false};
}

std::optional<ResourceLimit> TorqueAdapter::find_limit_source(const Request& request,
                                                              LimitKind kind, Bytes limit) const {
  const auto match_data_size = [&](Bytes max_excess) {
    return match_limit(limit, request.pmem, "pmem", max_excess).or_else([&] {
      return match_limit(limit, request.mem, "mem", max_excess);
    });
  };
  if (kind == LimitKind::data) return match_data_size(0_B);
  // Torque raises a smaller address space to the data limit plus the stack limit.
  constexpr Bytes kMaxStackLimit = 128_MiB;
  return match_limit(limit, request.pvmem, "pvmem")
      .or_else([&] { return match_limit(limit, request.vmem, "vmem"); })
      .or_else(
          [&] { return match_data_size(request.pvmem || request.vmem ? kMaxStackLimit : 0_B); });
}

std::vector<std::string> TorqueAdapter::find_request_conflicts(
    std::span<const ResourceSetting> settings, const MemoryEnforcement& enforcement) const {
  std::vector<std::string> conflicts;
  if (find_setting(settings, "tasks") != nullptr) {
    for (const char* name : {"nodes", "procs", "ncpus", "mem", "pmem", "vmem", "pvmem"}) {
      if (find_setting(settings, name) == nullptr) continue;
      conflicts.push_back(fmt::format("qsub refuses -l {}= beside -L", name));
    }
    return conflicts;
  }
  const Request request = build_request(settings, Scheduler::torque);
  if (enforcement.cgroup != true || !request.mem || (!request.pvmem && !request.vmem)) {
    return conflicts;
  }
  const int cores = request.ncpus ? 1 : count_requested_cores(request).value_or(1);
  const Bytes swap_limit = std::max(request.vmem.value_or(0_B),
                                    multiply_bytes_saturating(request.pvmem.value_or(0_B), cores));
  if (*request.mem > swap_limit) {
    conflicts.push_back(fmt::format(
        "the job cannot start: mem={} is above {}, its cgroup's limit from vmem or pvmem x ppn",
        format_qsub_size(*request.mem), format_qsub_size(swap_limit)));
  }
  return conflicts;
}

JobEnvironment TorqueAdapter::build_job_environment(const Request& request) const {
  const int cores = count_requested_cores(request).value_or(1);
  const std::string count = fmt::to_string(cores);
  // Scripts that serve both schedulers read NCPUS.
  return {cores,
          {{"PBS_NUM_NODES", "1"}, {"PBS_NUM_PPN", count}, {"PBS_NP", count}, {"NCPUS", count}}};
}

TerminationCause TorqueAdapter::decode_negative_status(int exit_status) const {
  switch (exit_status) {
    case -4:  // the MOM restarted
    case -5:
    case -6: return TerminationCause::interrupted;
    case -10: return TerminationCause::memory_kill;
    case -11: return TerminationCause::walltime;
    case -12: return TerminationCause::other_limit;
    default: return TerminationCause::never_started;
  }
}

LimitPlan TorqueAdapter::plan_scheduler_limits(const Job& job, const MomConfig& mom,
                                               Bytes stack_limit) const {
  const Request& request = job.request;
  LimitPlan plan;
  if (request.tasks) return plan;
  auto& address_space = plan.scheduler_address_space;
  if (!mom.ignore_vmem) address_space = select_address_space_limit(request.pvmem, request.vmem);
  // Of the two, Torque takes the later in its list. Expecting the larger never aborts a job.
  const std::optional<Bytes> mem = is_single_node_job(job) ? request.mem : std::nullopt;
  const std::optional<Bytes> data = std::max(mem, request.pmem);
  if (mom.ignore_mem || !data) return plan;
  const char* resource = mem > request.pmem ? "mem" : "pmem";
  plan.scheduler_data = {*data, resource};
  // Adding RLIM_INFINITY wraps around to one less.
  const Bytes raised =
      *data + (stack_limit < 0_B || stack_limit >= 1024_TiB ? Bytes(-1) : stack_limit);
  if (address_space && raised > address_space->size) address_space = {raised, resource};
  return plan;
}

}  // namespace pbsmem

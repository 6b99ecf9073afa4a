// What OpenPBS's resources, limits and exit statuses mean. Pure.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "scheduler/openpbs/openpbs_adapter.hpp"
#include "scheduler/script.hpp"

namespace pbsmem {
namespace {

constexpr auto kOpenPbsHookNames = std::to_array<std::string_view>({"epilogue", "prologue"});

// clang-format off
constexpr auto kOpenPbsResourceNames = std::to_array<std::string_view>({
    "accelerator", "accelerator_memory", "accelerator_model", "aoe", "arch", "cpupercent", "cput",
    "energy", "eoe", "file", "hbmem", "host", "max_walltime", "mem", "min_walltime", "mpiprocs",
    "naccelerators", "ncpus", "ngpus", "nice", "nodect", "nodes", "ompthreads", "partition",
    "pcput", "place", "pmem", "preempt_targets", "pstate", "pvmem", "select", "site",
    "soft_walltime", "software", "vmem", "vnode", "vntype", "walltime"});
// clang-format on

constexpr SchedulerTraits kOpenPbsTraits{
    .display_name = "OpenPBS",
    .hook_names = kOpenPbsHookNames,
    .min_prologue_alarm = 20s,
    .has_python_hooks = true,
    .word_size = 8_B,
    .array_option = 'J',
    .array_index_variable = "PBS_ARRAY_INDEX",
    .resource_names = kOpenPbsResourceNames,
    .first_directive_wins = true,
    .counts_mom_in_interactive_job = false,
    .ignores_words_after_value = false,
    .has_case_sensitive_resources = false,
    .has_select = true,
    .accepts_days_in_time = false,
    .ascii_prefix_length = 0,
    .orders_hosts_by_chunk = true,
    .expands_output_path = false,
    .applies_usecp_to_local_host = true,
    .has_job_type_hooks = false,
    .kills_interactive_shell = false,
    .accepts_ncpus_alone = true,
    .prologue_argument_count = 3,  // a fourth, where a build passes one, is not the name
};

}  // namespace

const SchedulerTraits& OpenPbsAdapter::get_traits() const { return kOpenPbsTraits; }

ResourceSemantics OpenPbsAdapter::get_resource_semantics(const Request& request,
                                                         const MemoryEnforcement& enforcement,
                                                         int /*node_count*/) const {
  return {.has_chunk_sizes = !request.select.empty(),
          .vmem_is_resident = enforcement.cgroup_swap == true,
          .mem_limits_summed_rss = enforcement.summed_rss,
          .has_default_mem_limit = enforcement.cgroup == true};
}

std::optional<SchedulerKill> OpenPbsAdapter::infer_memory_kill(const Record& record) const {
  constexpr int kVmemExceeded = -26;
  constexpr int kMemExceeded = -27;
  if (record.exit_status == kVmemExceeded) return SchedulerKill{"vmem"};
  if (record.exit_status == kMemExceeded) return SchedulerKill{"mem"};
  return std::nullopt;
}

std::optional<ResourceLimit> OpenPbsAdapter::find_limit_source(const Request& request,
                                                               LimitKind kind, Bytes limit) const {
  if (kind == LimitKind::data) return std::nullopt;
  return match_limit(limit, request.pvmem, "pvmem").or_else([&] {
    // The limit is this host's portion of vmem.
    return request.vmem >= limit ? match_limit(limit, limit, "vmem")
                                 : match_limit(limit, request.vmem, "vmem");
  });
}

std::vector<std::string> OpenPbsAdapter::find_request_conflicts(
    std::span<const ResourceSetting> settings, const MemoryEnforcement& /*enforcement*/) const {
  std::vector<std::string> conflicts;
  if (find_setting(settings, "tasks") != nullptr)
    conflicts.emplace_back("OpenPBS has no -L option");
  const char* chunk_option = find_setting(settings, "select") != nullptr ? "select" : "place";
  if (find_setting(settings, chunk_option) == nullptr) return conflicts;
  for (const char* name : {"nodes", "ncpus", "mem", "vmem"}) {
    if (find_setting(settings, name) == nullptr) continue;
    conflicts.push_back(fmt::format("qsub refuses a job-wide {}= beside {}=", name, chunk_option));
  }
  return conflicts;
}

JobEnvironment OpenPbsAdapter::build_job_environment(const Request& request) const {
  std::vector<Chunk> chunks{{.cores = request.ncpus.value_or(1)}};
  if (!request.select.empty()) {
    chunks = parse_select(request.select);
  } else if (!request.nodes.empty()) {
    chunks = parse_nodes(request.nodes);
    for (Chunk& chunk : chunks) chunk.mpi_processes = chunk.cores;
  }
  double rank_count = 0;
  for (const Chunk& chunk : chunks)
    rank_count += 1.0 * chunk.count * chunk.mpi_processes.value_or(1);
  // The default is the chunk's ncpus, however many ranks share them.
  const int thread_count = chunks.front().openmp_threads.value_or(chunks.front().cores);
  const std::string threads = fmt::to_string(thread_count);
  return {static_cast<int>(std::clamp(rank_count, 1.0, 1e7)),
          {{"NCPUS", threads}, {"OMP_NUM_THREADS", threads}}};
}

TerminationCause OpenPbsAdapter::decode_negative_status(int exit_status) const {
  switch (exit_status) {
    case -4:  // the MOM restarted
    case -5:
    case -6:
    case -11:  // qrerun
    case -12:  // checkpointed
    case -14:  // a sister was lost
    case -15:
    case -18:  // a hook requeued or deleted it
    case -19:
    case -20: return TerminationCause::interrupted;
    case -24:
    case -25:
    case -28: return TerminationCause::other_limit;
    case -26:
    case -27: return TerminationCause::memory_kill;
    case -29: return TerminationCause::walltime;
    default: return TerminationCause::never_started;
  }
}

LimitPlan OpenPbsAdapter::plan_scheduler_limits(const Job& job, const MomConfig& /*mom*/,
                                                Bytes /*stack_limit*/) const {
  const Host* host = job.find_local_host();
  return {.scheduler_address_space = select_address_space_limit(
              job.request.pvmem, host != nullptr ? host->vmem : std::nullopt)};
}

}  // namespace pbsmem

// Everything that differs between schedulers. No other module branches on Scheduler.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/record.hpp"
#include "scheduler/attributes.hpp"
#include "scheduler/exit_status.hpp"
#include "scheduler/limits.hpp"
#include "scheduler/site_status.hpp"

namespace pbsmem {

struct SchedulerTraits {
  std::string_view display_name;  ///< "Torque"
  /// The scripts in mom_priv, epilogues first, so that no job is registered without one.
  std::span<const std::string_view> hook_names;
  std::chrono::seconds min_prologue_alarm;  ///< the least $prologalarm that fits the epilogue
  bool has_python_hooks;                    ///< which suppress the scripts in mom_priv
  Bytes word_size;                          ///< of the unit "w"
  char array_option;                        ///< qsub's -t or -J
  std::string_view array_index_variable;    ///< "PBS_ARRAYID"
  std::span<const std::string_view> resource_names;  ///< built in; a site may define more
  bool first_directive_wins;                         ///< of two #PBS lines that set one resource
  bool counts_mom_in_interactive_job;                ///< against pvmem
  bool ignores_words_after_value;                    ///< on a #PBS line
  bool has_case_sensitive_resources;
  bool has_select;                  ///< assigns the chunks of select=
  bool accepts_days_in_time;        ///< DD:HH:MM:SS
  std::size_t ascii_prefix_length;  ///< qsub refuses a script with other bytes in so many

  // For scheduler/ and sizing/.
  bool orders_hosts_by_chunk;
  bool expands_output_path;
  bool applies_usecp_to_local_host;
  bool has_job_type_hooks;              ///< qsub -T x runs prologue.x
  bool kills_interactive_shell;         ///< its clean exit is reported as SIGKILL
  bool accepts_ncpus_alone;             ///< cores can be requested without nodes=
  std::size_t prologue_argument_count;  ///< of those that Torque defines
};

/// What each memory resource of one request limits.
struct ResourceSemantics {
  bool has_chunk_sizes = false;   ///< mem and vmem are assigned per chunk (select=, -L)
  bool mem_limits_data = false;   ///< mem is each process's RLIMIT_DATA
  bool pmem_limits_data = false;  ///< likewise pmem
  bool vmem_is_resident = false;  ///< vmem limits RAM + swap: compare it with the resident peak
  /// Whether the job is killed when the plain sum of RSS exceeds mem; absent if unknown.
  std::optional<bool> mem_limits_summed_rss;
  /// pmem and pvmem, times the cores on a node, may also limit the job's resident total there.
  bool process_sizes_limit_job = false;
  bool process_sizes_scale_by_cores = true;  ///< otherwise that factor is 1
  bool has_default_mem_limit = false;        ///< a job without mem gets a small cgroup limit
};

/// A kill for memory by the scheduler, inferred from the exit status and the figures.
struct SchedulerKill {
  /// "mem", "vmem" or "pvmem". Empty if no requested limit was exceeded, as when Torque with
  /// cpusets kills a job for its swap rate.
  std::string_view resource;
  bool is_certain = true;  ///< false: qdel gives the same status, as with Maui's kill
};

/// The environment that the scheduler would give a job, for a standalone job on one host.
struct JobEnvironment {
  int node_file_line_count = 1;
  Variables variables;  ///< core, thread and node counts
};

/// Gets the job's qsub arguments from the server; empty if that fails.
using ArgumentQuery = std::function<std::string()>;

class SchedulerAdapter {
 public:
  virtual ~SchedulerAdapter() = default;

  virtual const SchedulerTraits& get_traits() const = 0;

  virtual ResourceSemantics get_resource_semantics(const Request& request,
                                                   const MemoryEnforcement& enforcement,
                                                   int node_count) const = 0;

  /// `record` has its totals. The scheduler's message in the job's log outranks this.
  virtual std::optional<SchedulerKill> infer_memory_kill(const Record& record) const = 0;

  /// The resource that led to an observed RLIMIT_AS or RLIMIT_DATA, with its requested size.
  virtual std::optional<ResourceLimit> find_limit_source(const Request& request, LimitKind kind,
                                                         Bytes limit) const = 0;

  /// Why qsub would refuse this combination, or the job could not start; empty if neither.
  virtual std::vector<std::string> find_request_conflicts(
      std::span<const ResourceSetting> settings, const MemoryEnforcement& enforcement) const = 0;

  virtual JobEnvironment build_job_environment(const Request& request) const = 0;

  /// One attribute of a job, from qstat; empty if unavailable. Torque may answer only the job's
  /// user.
  virtual std::string query_job_attribute(const Job& job, const std::string& name,
                                          Deadline deadline) const = 0;

  // The rest serves the functions of scheduler/, which other modules call.

  virtual TerminationCause decode_negative_status(int exit_status) const = 0;
  virtual LimitPlan plan_scheduler_limits(const Job& job, const MomConfig& mom,
                                          Bytes stack_limit) const = 0;
  virtual std::string get_job_file_stem(const Job& job) const = 0;
  /// Adds what a hook can learn beyond its arguments without blocking.
  virtual void complete_hook_job(Job& job, const Variables& environment) const = 0;
  /// Sets the run, umask, variables, and hosts of `job`.
  virtual void apply_own_attributes(Job& job, const JobAttributes& attributes) const = 0;
  /// Reads only local files. Leaves absent what only the server knows.
  virtual MemoryEnforcement read_enforcement(const Job& job,
                                             const JobAttributes& attributes) const = 0;
  /// Adds to `site` what only this scheduler reports in `status`.
  virtual void apply_site_status(SiteInfo& site, const SiteStatus& status) const = 0;
  /// The resources that the user requested, in the user's form, where the job file has them in
  /// another. `script_settings` are the script's.
  virtual JobAttributes get_submitted_resources(const JobAttributes& attributes,
                                                std::span<const ResourceSetting> script_settings,
                                                const ArgumentQuery& query_arguments) const = 0;
  virtual std::vector<std::string> get_default_copy_command() const = 0;
  /// The prefix of bin/qstat, where a configuration file names it; otherwise empty.
  virtual std::string read_install_prefix() const = 0;
};

const SchedulerAdapter& get_adapter(Scheduler scheduler);

/// The scheduler whose qsub runs a submit filter.
Scheduler get_submit_filter_scheduler();

/// The cgroups, under a hierarchy's root, in which any scheduler creates its jobs' cgroups.
std::vector<std::string_view> list_scheduler_cgroup_names();

/// For the node that measured `peaks`. A limit whose enforcement is unknown counts as not enforced
/// if the job exceeded it.
ResourceSemantics get_resource_semantics(Scheduler scheduler, const MemoryEnforcement& enforcement,
                                         const Request& request, const NodeAllocation& allocation,
                                         const Peaks& peaks);
ResourceSemantics get_resource_semantics(const Record& record);

/// The traits' hook names, with the site's scripts for job types (prologue.x) in `mom_priv`.
std::vector<std::string> list_hook_names(Scheduler scheduler,
                                         const std::filesystem::path& mom_priv);

}  // namespace pbsmem

// The arguments and environment that a scheduler passes to a hook.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <optional>
#include <span>
#include <string>

#include "model/job.hpp"

namespace pbsmem {

enum class HookKind { prologue, epilogue };

/// resources_used: the scheduler's own figures.
struct SchedulerUsage {
  std::optional<Bytes> mem;
  std::optional<Bytes> vmem;
  std::optional<std::chrono::seconds> walltime;
};

struct HookCall {
  Job job;
  /// The job's session id, where the call names one other than 0. In the first node's prologue
  /// through the Python hook, that is the starter's pid.
  std::optional<pid_t> session;
  std::optional<int> exit_status;  ///< the first node's epilogue only
  SchedulerUsage used;
  /// Whether the MOM started the hook itself. Otherwise (OpenPBS's Python hook) its parent is not
  /// the starter, and descriptors 1 and 2 are not the job's logs.
  bool is_direct = true;

  /// The job's logs, only if the call is not direct. The user can influence these paths.
  std::string stdout_file;
  std::string stderr_file;
};

/// Whether `name` is `hook_name` for a Torque job type: "prologue.x", "prologue.parallel.x".
bool is_job_type_hook(std::string_view name, std::string_view hook_name);

/// The node's role, from the arguments (argv[0] included) and environment alone.
NodeRole detect_node_role(std::span<const std::string> argv, const Variables& environment);

/// Whether the hook is named for the other role, as when a site's `prologue` runs
/// `prologue.parallel`. If so, returns the name of the hook that the MOM started.
std::optional<std::string> find_calling_hook(std::span<const std::string> argv,
                                             const Variables& environment);

/// Reads a call from Torque 2.5 to 6.1, classic OpenPBS or the Python hook; argv[0] included.
/// Fills what the call and the node file give, and on OpenPBS the job file. Throws Error only if
/// it is no call of `hook`, or names no job or no user.
HookCall read_hook_call(HookKind hook, std::span<const std::string> argv,
                        const Variables& environment);

}  // namespace pbsmem

// Runs a hook's work so that no failure or delay in it affects the job.
#pragma once

#include <functional>

#include "base/time.hpp"
#include "config/config.hpp"
#include "scheduler/hook_call.hpp"

namespace pbsmem {

struct HookInvocation {
  HookCall call;
  ConfigFile config_file;
  pid_t hook_pid = 0;  ///< the process that the MOM started
  pid_t parent_pid = 0;
  Instant start;
  /// The work may set this. It then runs in a detached process, for up to a minute, and the job
  /// does not wait for it.
  std::function<void()> deferred_work;
};

/// Runs `work` in a child under a deadline, logs any failure, and then execs the site's own
/// hook, which inherits the descriptors, signals and umask that the MOM set. Otherwise exits 0.
int run_hook(HookKind hook, int argc, char** argv,
             const std::function<void(HookInvocation&)>& work);

}  // namespace pbsmem

// The prologue: read the call, set the limit, register the job.
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "kernel/cgroup_path.hpp"
#include "lifecycle/hook_runner.hpp"
#include "lifecycle/job_cgroup.hpp"
#include "lifecycle/sampler_client.hpp"
#include "prologue/starter.hpp"
#include "rpc/sampler_location.hpp"
#include "store/qsub_argument_cache.hpp"

namespace pbsmem {
namespace {

/// A rerun appends to the same logs, so this run's output starts at the current size.
OutputFile resolve_log_file(int fd, const HookCall& call, const std::string& named_path) {
  std::error_code ignored_error;
  const std::string path =
      std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", fd), ignored_error);
  struct stat info{};
  if (path == "/dev/null" || !path.starts_with('/') || fstat(fd, &info) != 0) {
    return {call.is_direct ? "" : named_path};
  }
  return {path, info.st_size};
}

std::filesystem::path require_sampler(const Job& job) {
  const auto program = locate_sampler("/proc/self/exe", job.mom_priv);
  if (!program) {
    throw Error(
        "no sampler beside the hook, at mom_priv/pbsmem-sampler or at " PBSMEM_INSTALLED_SAMPLER);
  }
  if (const auto violation = check_hook_permissions(*program)) throw Error(*violation);
  return *program;
}

void start_job(HookInvocation& invocation) {
  const HookCall& call = invocation.call;
  const Job& job = call.job;
  const Config config = invocation.config_file.resolve_config(job.node, job.queue, job.user);
  if (!config.enabled) return;

  const ProcFs proc("/proc", KernelFeatures{});
  const auto hook = proc.read_stat(invocation.hook_pid);
  Checkpoint checkpoint{
      .key = fmt::format("{}+{}", job.id, invocation.start.time_since_epoch().count()),
      .job = job,
      .boot_id = get_boot_id(),
      .start = invocation.start,
      .start_time = get_wall_time(),
      .start_ticks = hook ? hook->id.started : get_ticks_since_boot(),
      .hook = hook ? std::optional(hook->id) : std::nullopt,
      .stdout_log = resolve_log_file(STDOUT_FILENO, call, call.stdout_file),
      .stderr_log = resolve_log_file(STDERR_FILENO, call, call.stderr_file),
  };
  find_starter(checkpoint, proc, call.is_direct ? invocation.parent_pid : call.session);
  set_starter_limit(checkpoint, proc, config);

  const CheckpointStore store(config.state_dir);
  if (config.job_cgroup) {
    checkpoint.job_cgroup = create_job_cgroup(checkpoint, proc, store, invocation.start + 700ms);
  }
  // A later sampler resumes the job from this.
  const auto save_checkpoint = [&] {
    try {
      store.save_checkpoint(checkpoint);
    } catch (const Error& error) {
      log_message_async(Severity::warning, error.what());
    }
  };
  register_job(
      checkpoint, store, [&job] { return require_sampler(job); }, invocation.start + 1500ms,
      save_checkpoint);
  if (job.role != NodeRole::first || !config.user_history) return;
  // The sampler attributes no descendant of a process that has sent it a request.
  invocation.deferred_work = [store, checkpoint = std::move(checkpoint)] {
    detach_from_job_cgroups(checkpoint.job.id);
    prefetch_qsub_arguments(store, checkpoint);
  };
}

void run_prologue(HookInvocation& invocation) {
  start_job(invocation);
  for (const std::string& error : invocation.config_file.get_errors()) {
    log_message(Severity::error, error);
  }
}

}  // namespace
}  // namespace pbsmem

int main(int argc, char** argv) {
  return pbsmem::run_hook(pbsmem::HookKind::prologue, argc, argv, pbsmem::run_prologue);
}

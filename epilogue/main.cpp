// The epilogue: stop the measurement, and finalize the job.
#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "kernel/own_cgroup.hpp"
#include "lifecycle/hook_runner.hpp"
#include "lifecycle/node_sink.hpp"
#include "lifecycle/sampler_client.hpp"
#include "scheduler/exit_status.hpp"
#include "scheduler/job_file.hpp"

namespace pbsmem {
namespace {

/// The request comes from the epilogue's `job`, and the output paths from the prologue's
/// `registered`, because OpenPBS renames those of an interactive job.
Job merge_job_attributes(Job job, bool has_job_file, const Job& registered) {
  if (!has_job_file && !registered.id.empty()) return registered;
  if (!registered.output_path.empty()) {
    job.output_path = registered.output_path;
    job.error_path = registered.error_path;
  }
  return job;
}

bool is_job_unstarted(const Checkpoint& checkpoint, const HookCall& call) {
  return call.exit_status && !checkpoint.snapshot.measurement.peaks.rss &&
         decode_exit_status(checkpoint.job.scheduler, *call.exit_status).cause ==
             TerminationCause::never_started;
}

void run_epilogue(const HookInvocation& invocation) {
  const HookCall& call = invocation.call;
  const Config config =
      invocation.config_file.resolve_config(call.job.node, call.job.queue, call.job.user);
  if (!config.enabled && !std::filesystem::exists(config.state_dir)) return;

  Job job = call.job;
  bool has_job_file = false;
  const auto complete_job = [&](Clock::duration timeout) {
    has_job_file = has_job_file || read_job_file(job, Clock::now() + timeout);
  };
  std::optional<CheckpointStore> store;
  Checkpoint checkpoint;
  try {
    store.emplace(config.state_dir);
    const Deadline deadline = invocation.start + (call.job.role == NodeRole::sister ? 600ms : 3s);
    checkpoint =
        stop_job(*store, call.job.id, deadline, [&] { complete_job(0ms); }).value_or(Checkpoint{});
  } catch (const Error& error) {
    log_message_async(Severity::error, error.what());
  }
  if (!config.enabled && checkpoint.key.empty()) return;

  complete_job(100ms);
  checkpoint.job = merge_job_attributes(std::move(job), has_job_file, checkpoint.job);
  const std::string job_cgroup = checkpoint.job_cgroup;
  if (!is_job_unstarted(checkpoint, call)) {
    finalize_node_job(std::move(checkpoint), config, call, store, invocation.start);
  } else if (store) {
    release_job(*store, checkpoint.key);
  }
  if (!job_cgroup.empty()) remove_own_cgroup(job_cgroup);
}

}  // namespace
}  // namespace pbsmem

int main(int argc, char** argv) {
  return pbsmem::run_hook(pbsmem::HookKind::epilogue, argc, argv, pbsmem::run_epilogue);
}

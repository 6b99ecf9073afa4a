// The sampler's event loop. It blocks only at startup and at exit, and never forks.
#pragma once

#include <span>

#include "rpc/hook_rpc.hpp"
#include "rpc/query.hpp"
#include "sampler/enforcer.hpp"
#include "sampler/file_status.hpp"
#include "sampler/metrics_exporter.hpp"

namespace pbsmem {

/// The worker's exit status. After any other status, the supervisor restarts the worker.
enum class WorkerExitCode { idle = 0, upgrade = 10, terminated = 11 };

class SamplerEventLoop {
 public:
  /// Resumes the jobs that have checkpoints. `listener` is the hooks' socket.
  SamplerEventLoop(const SamplerContext& context, SamplerPaths paths, int listener);

  /// Runs what is due, waits for the next event or deadline, and serves requests. Also returns
  /// when one of `external_fds` is ready, with its `revents` set. Returns a code if the worker must
  /// exit; the checkpoints are then saved.
  std::optional<WorkerExitCode> run_iteration(std::span<pollfd> external_fds = {});
  HookReply handle_request(HookRequest request);
  QueryServer::ReplySerializer handle_query(uid_t uid, const Query& query) const;
  void export_final_metrics() { metrics_.export_final_metrics(*files_.config_file); }
  /// `is_complete` if a successor resumes the jobs at once.
  void save_final_checkpoints(bool is_complete);

  const MonitoredJobs& get_jobs() const { return jobs_; }

 private:
  Instant run_due_tasks(Instant now);
  void add_job(Checkpoint checkpoint, Instant now);
  HookReply stop_job(const std::string& job_id, Instant now);
  HookReply update_job(const std::string& key, const std::function<void(MonitoredJob&)>& update);
  void poll_files(Instant now);
  void apply_file_status(const FileStatus& status);
  void prepare_migration();
  bool migrate_jobs(const CheckpointStore& target);

  const SamplerContext& context_;
  SamplerPaths paths_;
  RpcServer rpc_server_;
  QueryServer query_server_;
  PolicyEnforcer enforcer_;
  MetricsExporter metrics_;
  MonitoredJobs jobs_;
  std::vector<pollfd> poll_fds_;
  bool is_monitor_fd_readable_ = true;  ///< at the last poll

  const FileStatus initial_files_;
  FileStatus files_;
  bool is_polling_files_ = false;
  Instant earliest_file_poll_;
  Instant next_file_poll_;
  Instant next_spool_cleanup_;
  Instant next_ledger_replay_;
  Instant last_busy_time_;
  std::optional<CheckpointStore> migration_target_;
  std::optional<WorkerExitCode> pending_exit_;
};

/// After this, the next prologue starts a new sampler.
void remove_socket_and_pid_file(const CheckpointStore& store);

}  // namespace pbsmem

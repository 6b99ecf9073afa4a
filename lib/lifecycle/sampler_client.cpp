#include "lifecycle/sampler_client.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "kernel/allocation_failure_source.hpp"
#include "kernel/cgroup_path.hpp"
#include "lifecycle/sampler_exec.hpp"
#include "rpc/hook_rpc.hpp"

namespace pbsmem {
namespace {

/// Creates the listener before the sampler, so that hooks can connect while it loads.
Fd start_sampler(const std::filesystem::path& program, const CheckpointStore& store,
                 const std::string& job_id, Deadline deadline) {
  const Fd lock = store.acquire_lock(deadline);
  if (Fd connection = connect_socket(store.get_socket_path(), deadline)) return connection;
  const Fd listener = create_listener(store.get_socket_path(), geteuid());
  Fd connection = connect_socket(store.get_socket_path(), deadline);
  run_detached_function(
      [&] {
        // Before the exec, so that none of the sampler's pages is charged to the job.
        detach_from_job_cgroups(job_id);
        exec_sampler(program, store);
        throw_errno(fmt::format("exec {}", program.native()));
      },
      listener.get());
  return connection;
}

/// Does not wait for the reply.
void post_request(const CheckpointStore& store, const std::string& request) {
  if (const Fd connection = connect_socket(store.get_socket_path(), Clock::now() + 50ms)) {
    std::ignore = send_request(connection, request, Clock::now());
  }
}

}  // namespace

void register_job(const Checkpoint& checkpoint, const CheckpointStore& store,
                  const SamplerLocator& locate_program, Deadline deadline,
                  std::function<void()> save_checkpoint) {
  const auto save_once = [&save_checkpoint] {
    if (save_checkpoint) std::exchange(save_checkpoint, nullptr)();
  };
  const std::string request = encode_request(RegisterRequest{checkpoint});
  HookReply reply = std::unexpected("the deadline had passed");
  // A sampler that is exiting closes the connection.
  for (int attempt = 0; attempt < 3 && !reply && Clock::now() < deadline; ++attempt) {
    Fd connection = connect_socket(store.get_socket_path(), deadline);
    if (!connection) {
      save_once();
      connection = start_sampler(locate_program(), store, checkpoint.job.id, deadline);
    }
    reply = send_request(connection, request, deadline, save_once);
  }
  save_once();
  if (reply) return;
  throw Error(fmt::format("registration with the sampler at {} failed: {}; run 'pbsmem doctor'",
                          store.get_socket_path().native(), reply.error()));
}

std::optional<Checkpoint> stop_job(const CheckpointStore& store, const std::string& job_id,
                                   Deadline deadline, const std::function<void()>& on_sent) {
  const std::string request = encode_request(StopRequest{job_id});
  // If a worker crashes during the request, its successor serves the same socket.
  for (int attempt = 0; attempt < 2 && Clock::now() < deadline; ++attempt) {
    const Fd connection = connect_socket(store.get_socket_path(), deadline);
    if (!connection) break;
    if (auto reply = send_request(connection, request, deadline, on_sent); reply && *reply) {
      return *std::move(reply);
    }
  }
  auto [checkpoints, errors] = store.load_checkpoints(job_id);
  for (const std::string& error : errors) log_message_async(Severity::warning, error);
  if (checkpoints.empty()) return std::nullopt;
  remove_unused_probe();  // the sampler may have been killed while it traced this job
  return std::move(checkpoints.back());
}

void release_job(const CheckpointStore& store, const std::string& key) {
  if (key.empty()) return;
  store.remove_checkpoint(key);
  post_request(store, encode_request(ReleaseRequest{key}));
}

void retain_job(const CheckpointStore& store, const std::string& key, std::string ledger_line) {
  post_request(store, encode_request(RetainRequest{key, std::move(ledger_line)}));
}

}  // namespace pbsmem

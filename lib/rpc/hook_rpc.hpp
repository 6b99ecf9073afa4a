// The root-only RPC between the hooks and the sampler.
#pragma once

#include <poll.h>

#include <functional>
#include <list>
#include <variant>

#include "model/checkpoint.hpp"
#include "rpc/socket.hpp"

namespace pbsmem {

/// Starts measuring a job. Idempotent for one checkpoint key.
struct RegisterRequest {
  Checkpoint checkpoint;
};
/// Stops measuring a job. The reply has its final checkpoint.
struct StopRequest {
  std::string job_id;
};
/// The job's ledger line is stored, so the sampler discards the job.
struct ReleaseRequest {
  std::string key;
};
/// The job's ledger line could not be stored, so the sampler keeps it and retries.
struct RetainRequest {
  std::string key;
  std::string ledger_line;
};
using HookRequest = std::variant<RegisterRequest, StopRequest, ReleaseRequest, RetainRequest>;

/// A checkpoint only for a StopRequest; or an error message.
using HookReply = std::expected<std::optional<Checkpoint>, std::string>;

std::string encode_request(const HookRequest& request);
/// Throws Error.
HookRequest decode_request(std::string_view bytes);
std::string encode_reply(const HookReply& reply);
HookReply decode_reply(std::string_view bytes);

/// A transport failure is returned as an error reply. `on_sent` runs while the sampler works.
/// Call encode_request() before connecting, so that the sampler wakes once for the whole request.
HookReply send_request(const Fd& connection, std::string request, Deadline deadline,
                       const std::function<void()>& on_sent = {});

/// The sampler's side. It never blocks, and closes connections from any uid but its own.
class RpcServer {
 public:
  using RequestHandler = std::function<HookReply(HookRequest, pid_t client_pid)>;

  explicit RpcServer(int listener) : listener_(listener) {}

  void append_poll_fds(std::vector<pollfd>& descriptors) const;
  /// An invalid request, or an Error from `handler`, gets an error reply.
  void serve_connections(const RequestHandler& handler);
  bool is_idle() const { return connections_.empty(); }

 private:
  struct Connection {
    Fd socket;
    pid_t client_pid = 0;
    std::string buffer;
    bool is_replying = false;
  };

  int listener_;
  std::list<Connection> connections_;
};

}  // namespace pbsmem

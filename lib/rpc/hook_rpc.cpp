#include "rpc/hook_rpc.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "codec/message.hpp"

namespace pbsmem {
namespace {

// Wire values that released hooks and samplers use too. 3 to 7 are reserved.
constexpr int kRegisterKind = 0;
constexpr int kStopKind = 1;
constexpr int kReleaseKind = 2;
constexpr int kRetainKind = 8;

MessageEnvelope make_message(const RegisterRequest& request) {
  return {kRegisterKind, request.checkpoint};
}
MessageEnvelope make_message(const StopRequest& request) {
  return {.kind = kStopKind, .checkpoint = {.job = {.id = request.job_id}}, .has_only_ids = true};
}
MessageEnvelope make_message(const ReleaseRequest& request) {
  return {.kind = kReleaseKind, .checkpoint = {.key = request.key}, .has_only_ids = true};
}
MessageEnvelope make_message(const RetainRequest& request) {
  return {kRetainKind, {.key = request.key}, request.ledger_line};
}

}  // namespace

std::string encode_request(const HookRequest& request) {
  return encode_message(std::visit([](const auto& typed) { return make_message(typed); }, request));
}

HookRequest decode_request(std::string_view bytes) {
  MessageEnvelope message = decode_message(bytes);
  switch (message.kind) {
    case kRegisterKind: return RegisterRequest{std::move(message.checkpoint)};
    case kStopKind: return StopRequest{message.checkpoint.job.id};
    case kReleaseKind: return ReleaseRequest{message.checkpoint.key};
    case kRetainKind: return RetainRequest{message.checkpoint.key, message.text};
    default: throw Error(fmt::format("unknown request kind {}", message.kind));
  }
}

std::string encode_reply(const HookReply& reply) {
  if (!reply) return encode_message({.error = reply.error()});
  static const std::string kEmptyReply = encode_message({.has_only_ids = true});
  return *reply ? encode_message({.checkpoint = **reply}) : kEmptyReply;
}

HookReply decode_reply(std::string_view bytes) {
  try {
    MessageEnvelope message = decode_message(bytes);
    if (!message.error.empty()) return std::unexpected(message.error);
    if (message.checkpoint.key.empty()) return std::nullopt;
    return std::move(message.checkpoint);
  } catch (const Error& error) {
    return std::unexpected(error.what());
  }
}

HookReply send_request(const Fd& connection, std::string request, Deadline deadline,
                       const std::function<void()>& on_sent) {
  return exchange_messages(connection, std::move(request), deadline, on_sent)
      .and_then(decode_reply);
}

void RpcServer::append_poll_fds(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_, POLLIN, 0});
  for (const Connection& connection : connections_) {
    descriptors.push_back(
        {connection.socket.get(), static_cast<short>(connection.is_replying ? POLLOUT : POLLIN)});
  }
}

void RpcServer::serve_connections(const RequestHandler& handler) {
  while (Fd socket = accept_connection(listener_)) {
    if (const auto pid = authenticate_peer(socket, geteuid())) {
      connections_.push_back({std::move(socket), *pid});
    }
  }
  connections_.remove_if([&handler](Connection& connection) {
    if (!connection.is_replying) {
      const IoStatus status =
          receive_available_bytes(connection.socket, connection.buffer, kMaxMessageSize);
      if (status != IoStatus::complete) return status == IoStatus::failed;
      try {
        connection.buffer =
            encode_reply(handler(decode_request(connection.buffer), connection.client_pid));
      } catch (const Error& error) {
        connection.buffer = encode_reply(std::unexpected(error.what()));
      }
      connection.is_replying = true;
    }
    return send_available_bytes(connection.socket, connection.buffer) != IoStatus::would_block;
  });
}

}  // namespace pbsmem

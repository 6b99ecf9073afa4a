#include "rpc/query.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <list>
#include <thread>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "codec/message.hpp"

namespace pbsmem {
namespace {

constexpr Bytes kMaxQuerySize = 512_B;
/// For each user. A further connection evicts the oldest.
constexpr std::size_t kMaxQueryConnectionCount = 8;
constexpr int kMaxAcceptsPerTransfer = 32;
/// A user's socket is not polled for this multiple of the CPU time that it caused.
constexpr int kThrottleFactor = 50;
/// Unused budget accumulates for this long, which allows a burst of 100 ms of CPU time.
constexpr auto kMaxBudgetAge = 5s;
/// An estimate for the event loop's iterations and the thread switches of one transfer.
constexpr auto kTransferOverhead = 100us;

std::filesystem::path get_query_socket_path(const std::filesystem::path& state_directory,
                                            uid_t uid) {
  return get_query_directory(state_directory) / fmt::to_string(uid);
}

struct TransferResult {
  std::optional<std::string> query;
  Clock::duration cpu_time{};
};

}  // namespace

std::string format_query(const Query& query) {
  const auto* record = std::get_if<RecordQuery>(&query);
  return record != nullptr ? "record " + record->job_id : "status";
}

Query parse_query(std::string_view text) {
  if (text == "status") return StatusQuery{};
  std::string_view job_id = text;
  if (consume_token(job_id, ' ') == "record" && is_job_id(job_id)) {
    return RecordQuery{std::string(job_id)};
  }
  throw Error(fmt::format("unknown query {}; expected 'status' or 'record ID'", quote_input(text)));
}

std::string send_query(const std::filesystem::path& state_directory, const Query& query,
                       Deadline deadline) {
  const auto path = get_query_socket_path(state_directory, geteuid());
  std::expected<std::string, std::string> reply;
  // The server may evict a connection before it has read the query.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Fd connection = connect_socket(path, deadline);
    if (!connection && (errno == ENOENT || errno == ECONNREFUSED)) return "";
    if (!connection) throw_errno(fmt::format("connect to {}", path.native()));
    reply = exchange_messages(connection, format_query(query), deadline);
    if (reply || Clock::now() >= deadline) break;
  }
  if (!reply) throw Error(fmt::format("query to {} failed: {}", path.native(), reply.error()));
  MessageEnvelope message = decode_message(*reply);
  if (!message.error.empty()) throw Error(message.error);
  return std::move(message.text);
}

struct QueryServer::QueryEndpoint {
  enum class State { receiving, awaiting_reply, sending };
  struct Connection {
    Fd socket;
    std::string buffer;
    State state = State::receiving;
  };

  /// Returns false once the connection is to be closed.
  static bool transfer_bytes(Connection& connection) {
    if (connection.state == State::sending) {
      return send_available_bytes(connection.socket, connection.buffer) == IoStatus::would_block;
    }
    const IoStatus status =
        receive_available_bytes(connection.socket, connection.buffer, kMaxQuerySize);
    if (status == IoStatus::complete) connection.state = State::awaiting_reply;
    return status != IoStatus::failed &&
           (status != IoStatus::complete || !connection.buffer.empty());
  }

  /// Stops at the first complete query, and returns it. Only that connection awaits a reply.
  std::optional<std::string> receive_query() {
    for (auto connection = connections.begin(); connection != connections.end();) {
      if (!transfer_bytes(*connection)) {
        connection = connections.erase(connection);
      } else if (connection->state == State::awaiting_reply) {
        return connection->buffer;
      } else {
        ++connection;
      }
    }
    for (int count = 0; count < kMaxAcceptsPerTransfer; ++count) {
      Connection connection{accept_connection(listener.get())};
      if (!connection.socket) break;
      // The socket file's owner can chmod it, so its mode is not sufficient.
      if (!authenticate_peer(connection.socket, uid) || !transfer_bytes(connection)) continue;
      if (connections.size() == kMaxQueryConnectionCount) connections.pop_front();
      const Connection& added = connections.emplace_back(std::move(connection));
      if (added.state == State::awaiting_reply) return added.buffer;
    }
    return std::nullopt;
  }

  void send_reply(const ReplySerializer& serializer) {
    const auto connection =
        std::ranges::find(connections, State::awaiting_reply, &Connection::state);
    if (connection == connections.end()) return;
    connection->state = State::sending;
    try {
      connection->buffer = encode_message({.text = serializer()});
    } catch (const Error& error) {
      connection->buffer = encode_message({.error = error.what()});
    }
    if (!transfer_bytes(*connection)) connections.erase(connection);
  }

  uid_t uid = 0;
  Fd listener;
  std::list<Connection> connections;
};

QueryServer::QueryServer(std::filesystem::path state_directory, RequestHandler handler)
    : state_directory_(std::move(state_directory)), handler_(std::move(handler)) {}

QueryServer::~QueryServer() {
  try {
    std::thread([users = std::move(users_)] {}).detach();
  } catch (const std::exception&) {
    return;  // the sockets were closed on this thread instead
  }
}

void QueryServer::add_user(uid_t uid, Instant now) {
  UserState& user = users_[uid];
  if (user.endpoint || user.is_busy || now < user.resume_time) return;
  user.is_busy = true;
  pool_.submit_task(
      [path = get_query_socket_path(state_directory_, uid), uid] {
        make_root_directory(path.parent_path(), 0711);
        return std::make_shared<QueryEndpoint>(uid, create_listener(path, uid));
      },
      [&user, now](const std::optional<std::shared_ptr<QueryEndpoint>>& endpoint) {
        user = {.endpoint = endpoint.value_or(nullptr),
                .resume_time = endpoint ? Instant{} : now + 1min};
      });
}

Instant QueryServer::append_poll_fds(std::vector<pollfd>& descriptors, Instant now) {
  Instant next = pool_.add_thread_if_stalled();
  descriptors.push_back({pool_.get_completion_fd(), POLLIN, 0});
  polled_uids_.clear();
  throttled_user_count_ = 0;
  for (const auto& [uid, user] : users_) {
    if (!user.endpoint || user.is_busy) continue;
    if (now < user.resume_time) {
      next = std::min(next, user.resume_time);
      ++throttled_user_count_;
      continue;
    }
    descriptors.push_back({user.endpoint->listener.get(), POLLIN, 0});
    for (const QueryEndpoint::Connection& connection : user.endpoint->connections) {
      const bool is_sending = connection.state == QueryEndpoint::State::sending;
      descriptors.push_back(
          {connection.socket.get(), static_cast<short>(is_sending ? POLLOUT : POLLIN), 0});
    }
    polled_uids_.insert(polled_uids_.end(), user.endpoint->connections.size() + 1, uid);
  }
  return next;
}

void QueryServer::serve_queries(std::span<const pollfd> descriptors, Instant now) {
  now_ = now;
  for (std::size_t i = 0; i < polled_uids_.size(); ++i) {
    const uid_t uid = polled_uids_[i];
    if (descriptors[i + 1].revents != 0 && !users_.at(uid).is_busy) start_transfer(uid, {});
  }
  if (descriptors.front().revents != 0) pool_.run_completions();
}

/// Sends the reply from `serializer`; or, if that is empty, receives a query and replies to it.
void QueryServer::start_transfer(uid_t uid, ReplySerializer serializer) {
  UserState& user = users_.at(uid);
  user.is_busy = true;
  pool_.submit_task(
      [endpoint = user.endpoint, serializer = std::move(serializer)] {
        const Clock::duration start = get_thread_cpu_time();
        if (serializer) endpoint->send_reply(serializer);
        auto query = serializer ? std::nullopt : endpoint->receive_query();
        return TransferResult{std::move(query), get_thread_cpu_time() - start};
      },
      [this, uid, &user](const std::optional<TransferResult>& result) {
        const auto& [query, transfer_cpu_time] = result.value_or(TransferResult{});
        const Clock::duration start = get_thread_cpu_time();
        user.is_busy = false;
        try {
          if (query) start_transfer(uid, handler_(uid, parse_query(*query)));
        } catch (const Error& error) {
          start_transfer(uid, [error]() -> std::string { throw error; });
        }
        // Throttled users share one budget, so that several cannot multiply it.
        const auto cost = transfer_cpu_time + get_thread_cpu_time() - start + kTransferOverhead;
        user.resume_time = std::max(user.resume_time, now_ - kMaxBudgetAge) +
                           cost * kThrottleFactor * (throttled_user_count_ + 1);
      });
}

}  // namespace pbsmem

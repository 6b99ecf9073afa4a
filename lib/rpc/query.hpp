// The sampler's read-only interface. Each user has a socket of their own, STATE_DIR/query/UID.
#pragma once

#include <poll.h>

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <variant>

#include "base/thread_pool.hpp"
#include "rpc/socket.hpp"

namespace pbsmem {

/// Has one socket for each user, named by uid.
inline std::filesystem::path get_query_directory(const std::filesystem::path& state_directory) {
  return state_directory / "query";
}

/// The reply is from serialize_node_status().
struct StatusQuery {};
/// The reply is the job's undiagnosed record, or empty if the caller has no such running job.
struct RecordQuery {
  std::string job_id;
};
using Query = std::variant<StatusQuery, RecordQuery>;

/// "status" or "record ID".
std::string format_query(const Query& query);
/// Throws Error.
Query parse_query(std::string_view text);

/// Queries this node's sampler as the calling user. The reply is empty if no sampler listens for
/// that user, who then has no running job here. Throws Error.
std::string send_query(const std::filesystem::path& state_directory, const Query& query,
                       Deadline deadline);

/// All socket I/O runs on pool threads, because a peer can make even close() block, by passing a
/// lingering socket. A user occupies at most one thread, and about 2% of a core.
class QueryServer {
 public:
  /// Runs on a pool thread, so it must own its data.
  using ReplySerializer = std::function<std::string()>;
  using RequestHandler = std::function<ReplySerializer(uid_t, const Query&)>;

  QueryServer(std::filesystem::path state_directory, RequestHandler handler);
  QueryServer(const QueryServer&) = delete;
  QueryServer& operator=(const QueryServer&) = delete;
  ~QueryServer();

  /// Opens the user's socket unless it is open. It stays open while the server exists.
  void add_user(uid_t uid, Instant now);

  /// Returns when to call it again. A user who has exceeded the CPU budget is left out until then.
  Instant append_poll_fds(std::vector<pollfd>& descriptors, Instant now);
  /// `descriptors` are those that append_poll_fds() added, after poll().
  void serve_queries(std::span<const pollfd> descriptors, Instant now);

 private:
  struct QueryEndpoint;
  struct UserState {
    std::shared_ptr<QueryEndpoint> endpoint;
    bool is_busy = false;  ///< a pool task has the endpoint
    Instant resume_time;
  };

  void start_transfer(uid_t uid, ReplySerializer serializer);

  std::filesystem::path state_directory_;
  RequestHandler handler_;
  ThreadPool pool_;
  std::map<uid_t, UserState> users_;
  std::vector<uid_t> polled_uids_;  ///< the owner of each descriptor after the first
  int throttled_user_count_ = 0;
  Instant now_;
};

}  // namespace pbsmem

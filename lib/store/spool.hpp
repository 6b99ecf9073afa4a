// STATE_DIR/kept/UID: a user's undeliverable records, and node reports for the first node to fetch.
#pragma once

#include <filesystem>

#include "base/time.hpp"
#include "base/user.hpp"

namespace pbsmem {

constexpr std::chrono::days kRecordRetention{30};

/// The same path on every node.
std::filesystem::path get_spool_directory(const std::filesystem::path& state_directory, uid_t uid);

/// As root: creates it with mode 0700, owned by `user`.
std::filesystem::path make_spool_directory(const std::filesystem::path& state_directory,
                                           const Account& user);

struct SpoolStatus {
  bool has_expired_files = false;
  bool has_pending_node_reports = false;
};
SpoolStatus read_spool_status(const std::filesystem::path& state_directory,
                              Clock::duration node_report_retention);

/// As root, in a single-threaded process. Each file is removed with its owner's uid.
void remove_expired_spool_files(const std::filesystem::path& state_directory,
                                Clock::duration node_report_retention);

/// Unlinks each file in `directory` that was last written more than `retention` ago.
void unlink_expired_files(const std::filesystem::path& directory, Clock::duration retention);

}  // namespace pbsmem

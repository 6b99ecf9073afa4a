// Non-blocking Unix stream sockets that carry one request and one reply for each connection.
#pragma once

#include <expected>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/file.hpp"
#include "base/time.hpp"

namespace pbsmem {

/// An invalid Fd, with errno set, if nothing listens. If the backlog is full until `deadline`, the
/// Fd is valid but exchange_messages() fails.
Fd connect_socket(const std::filesystem::path& path, Deadline deadline);

/// Replaces any file at `path` with a listening socket that only `owner` can connect to. Throws
/// Error.
Fd create_listener(const std::filesystem::path& path, uid_t owner);

/// An invalid Fd if no connection is pending.
Fd accept_connection(int listener);

/// The pid of the process that connected, if it ran as `uid`. It is 0 in another PID namespace.
std::optional<pid_t> authenticate_peer(const Fd& connection, uid_t uid);

enum class IoStatus { would_block, complete, failed };

/// Sends and erases a prefix of `buffer`, and shuts down the write side once it is empty.
IoStatus send_available_bytes(const Fd& connection, std::string& buffer);
/// Appends to `buffer`; complete at the end of the stream. Fails above `max_size`.
IoStatus receive_available_bytes(const Fd& connection, std::string& buffer, Bytes max_size);

/// Sends `request` and returns the reply, or the cause of the failure. After a timeout the peer may
/// still execute the request. `on_sent` runs while the peer works.
std::expected<std::string, std::string> exchange_messages(
    const Fd& connection, std::string request, Deadline deadline,
    const std::function<void()>& on_sent = {});

}  // namespace pbsmem

#include "rpc/socket.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"
#include "codec/message.hpp"

namespace pbsmem {
namespace {

/// `operation` is bind or connect. sun_path holds 107 bytes, so a descriptor names the directory.
Fd open_socket(const std::filesystem::path& path, int (*operation)(int, const sockaddr*, socklen_t),
               Deadline deadline) {
  const Fd directory(open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!directory) return {};
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to(address.sun_path, "/proc/self/fd/{}/{}", directory.get(),
                 path.filename().native());
  Fd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  while (operation(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    // EAGAIN: a listener exists, and its backlog is full.
    if (errno != EAGAIN) return {};
    if (Clock::now() >= deadline) break;
    usleep(2000);
  }
  return fd;
}

IoStatus classify_io_error() { return errno == EAGAIN ? IoStatus::would_block : IoStatus::failed; }

}  // namespace

Fd connect_socket(const std::filesystem::path& path, Deadline deadline) {
  return open_socket(path, connect, deadline);
}

Fd create_listener(const std::filesystem::path& path, uid_t owner) {
  unlink(path.c_str());
  Fd listener = open_socket(path, bind, {});
  if (!listener || chmod(path.c_str(), 0600) != 0 ||
      lchown(path.c_str(), owner, static_cast<gid_t>(-1)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno(fmt::format("listen on {}", path.native()));
  }
  return listener;
}

Fd accept_connection(int listener) {
  return Fd(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

std::optional<pid_t> authenticate_peer(const Fd& connection, uid_t uid) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid == uid ? std::optional(peer.pid) : std::nullopt;
}

IoStatus send_available_bytes(const Fd& connection, std::string& buffer) {
  while (!buffer.empty()) {
    const ssize_t size = send(connection.get(), buffer.data(), buffer.size(), MSG_NOSIGNAL);
    if (size < 0) return classify_io_error();
    buffer.erase(0, size);
  }
  shutdown(connection.get(), SHUT_WR);
  return IoStatus::complete;
}

IoStatus receive_available_bytes(const Fd& connection, std::string& buffer, Bytes max_size) {
  std::array<char, 16384> chunk;
  while (std::ssize(buffer) <= max_size.count()) {
    const ssize_t size = recv(connection.get(), chunk.data(), chunk.size(), 0);
    if (size <= 0) return size == 0 ? IoStatus::complete : classify_io_error();
    buffer.append(chunk.data(), size);
  }
  errno = EMSGSIZE;
  return IoStatus::failed;
}

std::expected<std::string, std::string> exchange_messages(const Fd& connection, std::string request,
                                                          Deadline deadline,
                                                          const std::function<void()>& on_sent) {
  const auto complete_transfer = [&](short event, const auto& transfer) {
    IoStatus status = transfer();
    for (pollfd descriptor{connection.get(), event, 0};
         status == IoStatus::would_block &&
         poll(&descriptor, 1, get_poll_timeout_ms(deadline)) != 0;) {
      status = transfer();
    }
    return status;
  };
  std::string reply;
  IoStatus status =
      complete_transfer(POLLOUT, [&] { return send_available_bytes(connection, request); });
  if (status == IoStatus::complete) {
    if (on_sent) on_sent();
    status = complete_transfer(
        POLLIN, [&] { return receive_available_bytes(connection, reply, kMaxMessageSize); });
  }
  if (status == IoStatus::would_block) return std::unexpected("the request timed out");
  if (status == IoStatus::failed) return std::unexpected(std::generic_category().message(errno));
  if (reply.empty()) return std::unexpected("the connection was closed with no reply");
  return reply;
}

}  // namespace pbsmem

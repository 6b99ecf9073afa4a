#include "kernel/control.hpp"

#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "kernel/syscalls.hpp"

namespace pbsmem {
namespace {

std::unexpected<std::errc> make_errno_result() { return std::unexpected(std::errc{errno}); }

/// Runs in a fork of a threaded process, so it makes only raw system calls. The owner can stop it
/// once it has their uid; by then it holds no descriptor but `result_fd`, so no socket.
[[noreturn]] void set_limit_as_owner(pid_t pid, const ProcStatus& owner, Bytes size,
                                     int result_fd) {
  dup2(result_fd, 0);
  close_descriptors_from(1);
  const bool switched = syscall(SYS_setresgid, owner.gid, -1, -1) == 0 &&
                        syscall(SYS_setresuid, owner.uid, -1, -1) == 0;
  const auto result = switched ? lower_resource_limit(pid, MemoryLimit::address_space, size,
                                                      LimitScope::soft_and_hard)
                               : make_errno_result();
  const std::errc error = result.error_or(std::errc{});
  _exit(write(0, &error, sizeof error) < 0 ? 1 : 0);
}

}  // namespace

bool is_process_present(const ProcFs& proc, ProcessId process) {
  const auto stat = proc.read_stat(process.pid);
  return proc.is_live() && stat && stat->id == process;
}

bool signal_process(const ProcFs& proc, ProcessId process, int signal) {
  const Fd pidfd = proc.get_features().pidfd ? open_pidfd(process.pid) : Fd();
  if (!is_process_present(proc, process)) return false;
  return pidfd ? signal_pidfd(pidfd, signal) : kill(process.pid, signal) == 0;
}

std::expected<void, std::errc> lower_resource_limit(pid_t pid, MemoryLimit limit, Bytes size,
                                                    LimitScope scope) {
  const auto resource = limit == MemoryLimit::address_space ? RLIMIT_AS : RLIMIT_DATA;
  const auto max_value = static_cast<rlim_t>(size.count());
  rlimit values{};
  if (prlimit(pid, resource, nullptr, &values) != 0) return make_errno_result();
  values.rlim_cur = std::min(values.rlim_cur, max_value);
  if (scope == LimitScope::soft_and_hard) values.rlim_max = std::min(values.rlim_max, max_value);
  if (prlimit(pid, resource, &values, nullptr) != 0) return make_errno_result();
  return {};
}

std::expected<void, std::errc> limit_address_space(const ProcFs& proc, ProcessId process,
                                                   Bytes size) {
  constexpr int kChildTimeoutMs = 10;
  if (!is_process_present(proc, process)) return std::unexpected(std::errc::no_such_process);
  const auto result = lower_resource_limit(process.pid, MemoryLimit::address_space, size,
                                           LimitScope::soft_and_hard);
  if (result || result.error() != std::errc::operation_not_permitted) return result;

  // Without CAP_SYS_RESOURCE, as in a container, only the owner can change a process's limits.
  const auto owner = proc.read_status(process.pid);
  if (!owner) return std::unexpected(std::errc::no_such_process);
  std::array<int, 2> pipe_fds{};
  if (pipe2(pipe_fds.data(), O_CLOEXEC) != 0) return make_errno_result();
  const Pipe result_pipe{Fd(pipe_fds[0]), Fd(pipe_fds[1])};
  const pid_t child = fork();
  if (child < 0) return make_errno_result();
  if (child == 0) set_limit_as_owner(process.pid, *owner, size, result_pipe.writer.get());
  pollfd readable{result_pipe.reader.get(), POLLIN, 0};
  std::errc error{};
  if (poll(&readable, 1, kChildTimeoutMs) <= 0 || read(readable.fd, &error, sizeof error) <= 0) {
    return std::unexpected(std::errc::timed_out);
  }
  if (error != std::errc{}) return std::unexpected(error);
  return {};
}

}  // namespace pbsmem

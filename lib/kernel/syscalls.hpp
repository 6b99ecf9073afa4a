// System calls that glibc 2.17 and its kernel headers lack. Each fails with ENOSYS on old kernels.
#pragma once

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.hpp"

namespace pbsmem {

inline Fd open_pidfd(pid_t pid) {
  constexpr long kPidfdOpen = 434;  // the same on every architecture
  return Fd(static_cast<int>(syscall(kPidfdOpen, pid, 0)));
}

inline bool signal_pidfd(const Fd& pidfd, int signal) {
  constexpr long kPidfdSendSignal = 424;
  return syscall(kPidfdSendSignal, pidfd.get(), signal, nullptr, 0) == 0;
}

/// Async-signal-safe.
inline void close_descriptors_from(int first_fd) {
  constexpr long kCloseRange = 436;
  constexpr rlim_t kMaxDescriptorCount = 1 << 20;
  if (syscall(kCloseRange, first_fd, ~0U, 0) == 0) return;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const auto end_fd = static_cast<int>(std::min(limit.rlim_cur, kMaxDescriptorCount));
  for (int fd = first_fd; fd < end_fd; ++fd) close(fd);
}

/// 0 if the two share one address space, positive if not, negative on failure.
inline long compare_address_spaces(pid_t first, pid_t second) {
  constexpr int kKcmpVm = 1;
  return syscall(SYS_kcmp, first, second, kKcmpVm, 0, 0);
}

}  // namespace pbsmem

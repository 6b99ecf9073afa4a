// The kernel's node-wide reports of forks (the proc connector) and exits (taskstats).
#pragma once

#include <sys/types.h>

#include <array>
#include <optional>
#include <vector>

#include "base/file.hpp"
#include "base/time.hpp"
#include "kernel/proc_parse.hpp"

namespace pbsmem {

/// A new process; threads are left out.
struct ForkEvent {
  pid_t parent = 0;
  pid_t child = 0;
  Instant at;
};

/// A thread has ended. The sizes are its process's high-water marks since the last exec.
struct ExitEvent {
  pid_t pid = 0;
  uid_t uid = 0;
  ProcessName name;
  bool never_execed = false;
  int wait_status = 0;
  std::int64_t faults = 0;
  Bytes peak_rss;
  Bytes peak_vmem;
  std::chrono::microseconds lifetime{};
  Bytes written_to_memory;  ///< by this thread, as ProcFs::read_written_to_memory() counts it
};

/// Every exit's fork is in the same batch or an earlier one.
struct EventBatch {
  std::vector<ForkEvent> forks;
  std::vector<ExitEvent> exits;
  bool lost = false;  ///< the kernel dropped some
  bool more = false;  ///< the batch is full: drain again
};

class ProcessEventSource {
 public:
  /// Returns nullopt unless both sources report a probe child. They need root, and fail, one of
  /// them silently, outside the first network and PID namespaces.
  static std::optional<ProcessEventSource> open_sockets();

  /// Replaces `batch` with a bounded number of queued events. Does not block.
  void drain_events(EventBatch& batch);
  /// Of the forks and of the exits. One of them is readable while events are queued.
  std::array<int, 2> get_fds() const { return {forks_.get(), exits_.get()}; }

 private:
  ProcessEventSource(Fd forks, Fd exits);

  Fd forks_;
  Fd exits_;
  std::vector<char> buffer_;
  std::vector<ExitEvent> pending_exits_;
};

}  // namespace pbsmem

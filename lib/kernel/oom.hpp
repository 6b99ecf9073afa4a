// The kernel's evidence that its OOM killer fired.
#pragma once

#include <vector>

#include "base/file.hpp"
#include "kernel/proc_parse.hpp"

namespace pbsmem {

/// The kernel's log from now on. On most systems only root may read it.
class OomLog {
 public:
  OomLog();
  /// `log` yields one record per read, as /dev/kmsg does.
  explicit OomLog(Fd log) : log_(std::move(log)) {}
  explicit operator bool() const { return static_cast<bool>(log_); }

  /// The victims since the last call. Does not block.
  std::vector<OomLogEntry> read_victims();

 private:
  Fd log_;
  bool has_pending_cgroup_cause_ = false;
};

/// How many victims the node has had since it booted. Needs Linux 4.13.
std::optional<std::int64_t> count_oom_kills();

}  // namespace pbsmem

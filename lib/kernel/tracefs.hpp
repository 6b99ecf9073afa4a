// The kernel's tracing file system: event ids and dynamic probes.
#pragma once

#include <optional>
#include <string>

#include "base/file.hpp"

namespace pbsmem {

class Tracefs {
 public:
  /// Uses the node's mount, or else a detached one (Linux 5.2) that no other process can see.
  static std::optional<Tracefs> open_directory();

  /// `event` is "GROUP/NAME".
  std::optional<std::uint64_t> read_event_id(const std::string& event) const;
  /// Appends a line to kprobe_events. False on a kernel without kprobes.
  bool write_probe_command(const std::string& command) const;

 private:
  explicit Tracefs(Fd directory) : directory_(std::move(directory)) {}

  Fd directory_;
};

}  // namespace pbsmem

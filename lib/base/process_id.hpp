// The identity and the name of a process.
#pragma once

#include <sys/types.h>

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

namespace pbsmem {

/// A process's comm: at most 15 bytes, chosen by the user.
class ProcessName {
 public:
  ProcessName() = default;
  explicit ProcessName(std::string_view name) { name.copy(text_.data(), text_.size() - 1); }
  std::string_view get_text() const { return text_.data(); }
  auto operator<=>(const ProcessName&) const = default;

 private:
  std::array<char, 16> text_{};
};

/// Pids are reused; a pid with its start time is not.
struct ProcessId {
  pid_t pid = 0;
  std::uint64_t started = 0;  ///< clock ticks since boot

  bool operator==(const ProcessId&) const = default;
};

}  // namespace pbsmem

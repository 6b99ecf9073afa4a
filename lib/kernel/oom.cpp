#include "kernel/oom.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "base/text.hpp"

namespace pbsmem {

OomLog::OomLog() : log_(open("/dev/kmsg", O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  if (log_) lseek(log_.get(), 0, SEEK_END);
}

std::vector<OomLogEntry> OomLog::read_victims() {
  // A record's priority is below this only if the kernel itself wrote it.
  constexpr int kFirstUserPriority = 8;
  std::vector<OomLogEntry> victims;
  std::array<char, 8192> buffer;
  while (log_) {
    const ssize_t size = read(log_.get(), buffer.data(), buffer.size());
    if (size < 0 && errno == EPIPE) continue;  // older records were overwritten
    if (size <= 0) break;
    std::string_view record(buffer.data(), size);
    std::string_view header = consume_token(record, ';');
    if (parse_number<int>(consume_token(header, ',')) >= kFirstUserPriority) continue;
    const std::string_view line = consume_token(record, '\n');
    if (auto victim = parse_oom_line(line)) {
      victim->by_cgroup |= std::exchange(has_pending_cgroup_cause_, false);
      victims.push_back(*victim);
    } else if (line.contains("ut of memory")) {
      has_pending_cgroup_cause_ = is_cgroup_oom_line(line);
    }
  }
  return victims;
}

std::optional<std::int64_t> count_oom_kills() {
  return find_keyed_number(try_read_file("/proc/vmstat", 1_MiB).value_or(""), "oom_kill");
}

}  // namespace pbsmem

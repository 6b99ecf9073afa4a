// Pure parsers of the files in /proc.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/process_id.hpp"

namespace pbsmem {

struct ProcStat {
  ProcessId id;
  ProcessName name;
  pid_t parent = 0;
  pid_t session = 0;
  int threads = 0;
  bool zombie = false;
  bool never_execed = false;
  bool kernel_thread = false;
  bool secondary_thread = false;  ///< /proc/TID exists for every thread
  std::int64_t faults = 0;
  std::int64_t reaped_faults = 0;  ///< of the children that it has waited for
  std::uint64_t stack_start = 0;   ///< preserved by fork, changed by exec
};

struct ProcStatm {
  Bytes vmem;
  Bytes rss;
  Bytes file_and_shared;
  Bytes data;

  bool operator==(const ProcStatm&) const = default;
};

struct ProcStatus {
  uid_t uid = 0;
  gid_t gid = 0;
  bool has_memory = false;  ///< false for a zombie, and while a process exits
  Bytes vmem;
  Bytes peak_vmem;
  Bytes rss;
  Bytes peak_rss;
  Bytes data;
  Bytes shared;  ///< RssShmem
  Bytes file;    ///< RssFile
  Bytes swap;
  Bytes huge;  ///< hugetlbfs, which RSS excludes
  Bytes page_tables;
};

/// One process's proportional share of each kind of page.
struct SmapsTotals {
  Bytes anonymous;  ///< in full, not its share
  Bytes private_dirty;
  Bytes pss_anonymous;
  Bytes pss_shared;
  Bytes pss_file;
  Bytes swap;  ///< in full; unlike VmSwap it has shared memory too, from Linux 4.5
  std::optional<Bytes> pss_swap;  ///< Linux 4.3
  Bytes huge_private;
  Bytes huge_shared;
  std::optional<Bytes> rss_shared;  ///< only in smaps, not in smaps_rollup
};

struct MemInfo {
  Bytes total;
  Bytes available;
  Bytes swap_used;
  std::optional<Bytes> anonymous;  ///< AnonPages
  Bytes shared;                    ///< Shmem: tmpfs, memfd, SysV and shared anonymous memory
  std::int64_t free_huge_page_count = 0;
  Bytes mapped;  ///< Mapped: the pages of files and shared memory that any process maps
};

struct ProcLimits {
  std::optional<Bytes> address_space;
  std::optional<Bytes> hard_address_space;
  std::optional<Bytes> data;
};

std::optional<ProcStat> parse_stat(std::string_view text);
std::optional<ProcStatm> parse_statm(std::string_view text, Bytes page_size);
std::optional<ProcStatus> parse_status(std::string_view text);
std::optional<MemInfo> parse_meminfo(std::string_view text);
ProcLimits parse_limits(std::string_view text);

/// The number after `key` and blanks at the start of a line, as in vmstat and a cgroup's files.
std::optional<std::int64_t> find_keyed_number(std::string_view text, std::string_view key);

/// Sums smaps or smaps_rollup a line at a time, since smaps can run to many megabytes.
class SmapsAccumulator {
 public:
  void add_line(std::string_view line);
  SmapsTotals get_totals();

 private:
  void close_mapping();

  SmapsTotals totals_;
  bool is_rollup_ = false;
  bool in_shared_memory_ = false;
  Bytes rss_;
  Bytes pss_;
  Bytes anonymous_;
};

/// A line of the kernel's log that names an OOM victim.
struct OomLogEntry {
  pid_t pid = 0;
  ProcessName name;
  bool by_cgroup = false;
};
std::optional<OomLogEntry> parse_oom_line(std::string_view line);
/// Before Linux 5.0 this line names the cause, and precedes the one that names the victim.
bool is_cgroup_oom_line(std::string_view line);

/// A row of /proc/sysvipc/shm.
struct SysVSegment {
  uid_t creator = 0;
  std::int64_t last_use_time = 0;  ///< seconds since the epoch: creation or last attachment
  Bytes size;                      ///< resident and swapped
};
std::vector<SysVSegment> parse_sysv_segments(std::string_view text);

/// A row of /proc/self/mounts.
struct MountEntry {
  std::string_view directory;
  std::string_view type;
  std::string_view options;
};
std::vector<MountEntry> parse_mounts(std::string_view text);

}  // namespace pbsmem

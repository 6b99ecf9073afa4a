// Reads a job's memory cgroup, v1 or v2.
#pragma once

#include <filesystem>
#include <optional>

#include "base/bytes.hpp"
#include "base/file.hpp"
#include "kernel/cgroup_path.hpp"

namespace pbsmem {

struct CgroupUsage {
  Bytes anonymous;
  Bytes shared;       ///< tmpfs, memfd, SysV and shared anonymous memory, mapped or not
  Bytes mapped_file;  ///< charged page cache that any process maps, at least
  std::optional<Bytes> page_tables;  ///< v2, from Linux 5.11
  Bytes other;                       ///< page cache and kernel memory, by their own counters
  Bytes swap;                        ///< pages that are in swap only
  /// The total charge. It also has pages that are unmapped but not yet freed, which no counter has.
  Bytes total;
  Bytes total_change;  ///< during the read, which is not atomic
  /// The highest total charge since the previous read, at most. Absent in v2 before Linux 5.19.
  std::optional<Bytes> high_water_mark;
  bool has_mark_risen = false;  ///< the total did reach the mark since the previous read
};

struct CgroupOom {
  bool at_own_limit = false;  ///< otherwise the node ran out of memory
  std::optional<Bytes> limit;
};

class MemoryCgroup {
 public:
  /// Resetting a v1 mark affects every reader, and the scheduler reports its own cgroup's mark as
  /// the job's usage. So `is_own` must be false for the scheduler's.
  static std::optional<MemoryCgroup> open_directory(const std::filesystem::path& directory,
                                                    bool is_own);

  /// Also resets the high-water mark where that is possible. Returns nullopt after an rmdir.
  std::optional<CgroupUsage> read_usage();
  /// Repeats the last result, at a fifth of the cost, while the total and the mark are unchanged.
  std::optional<CgroupUsage> read_usage_if_changed();
  /// Present if the OOM killer has killed one of its processes.
  std::optional<CgroupOom> read_oom_kill() const;
  std::optional<Bytes> read_limit() const;
  const std::filesystem::path& get_directory() const { return directory_; }

 private:
  /// False near the limit, where memory replaces page cache at a constant total.
  bool is_total_unchanged() const;

  std::filesystem::path directory_;
  CgroupVersion version_ = CgroupVersion::v2;
  Fd stat_;
  Fd total_;
  Fd mark_;
  Fd kernel_;  ///< v1 only
  Fd swap_;    ///< v2 only
  bool can_reset_mark_ = false;
  CgroupUsage previous_usage_;
  int skipped_read_count_ = 0;
  Bytes previous_mark_;
  Bytes limit_;  ///< when it was opened
};

/// The size in a limit file such as memory.max; nullopt if it is missing or unlimited.
std::optional<Bytes> read_cgroup_limit(const std::filesystem::path& file);

}  // namespace pbsmem

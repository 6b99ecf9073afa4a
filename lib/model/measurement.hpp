// What was measured of one job on one node. A figure is measured or absent.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/time.hpp"
#include "model/activity.hpp"

namespace pbsmem {

struct Peaks {
  std::optional<Bytes> rss;  ///< physical memory at one moment, shared pages once
  std::optional<Seconds> rss_at;
  std::optional<Bytes> rss_upper;  ///< never below the true peak; absent if no bound is known
  std::optional<Bytes> mean_rss;
  std::optional<Bytes> held;  ///< unreclaimable: anonymous, shared, huge pages and swap
  std::optional<Bytes> swap;
  std::optional<Bytes> mapped_file;
  std::optional<Bytes> page_tables;  ///< kernel memory, included in neither `rss` nor `held`
  std::optional<Bytes> process_rss;  ///< the largest of one process, as are the next two
  std::optional<Bytes> process_vmem;
  std::optional<Bytes> process_data;
  std::optional<Bytes> summed_rss;  ///< plain sums over processes: the scheduler's view
  std::optional<Bytes> summed_vmem;
  /// The true peak may exceed `rss` by more than 2% + 10 MiB, so `rss` reads "at least".
  bool at_least = false;

  bool operator==(const Peaks&) const = default;
};

/// Per-process limits, as effective in the job's processes.
struct ProcessLimits {
  std::optional<Bytes> address_space;
  std::optional<Bytes> data;

  bool operator==(const ProcessLimits&) const = default;
};

/// The processes that had one name. The name is the user's text.
struct ProgramStats {
  std::string name;
  std::int64_t processes = 0;
  Bytes largest_rss;
  Bytes largest_vmem;
  std::optional<Bytes> largest_data;
  /// How many ended with a non-zero status or by a signal, and the last such signal. Known only
  /// with kernel process events.
  std::int64_t failed = 0;
  std::optional<int> signal;

  bool operator==(const ProgramStats&) const = default;
};

/// Each figure is the maximum over the interval that ends at `elapsed`.
struct TimelineRow {
  Seconds elapsed{};
  Bytes rss;
  Bytes swap;
  Bytes largest_vmem;
  int processes = 0;

  bool operator==(const TimelineRow&) const = default;
};

/// An interval without samples.
struct SamplingGap {
  Seconds from{};
  Seconds to{};

  bool operator==(const SamplingGap&) const = default;
};

/// The kernel's own evidence that its OOM killer ended a process of the job.
struct OomKill {
  std::string program;     ///< empty if the evidence is only a counter
  bool by_cgroup = false;  ///< the job's cgroup was full, not the node
  std::optional<Bytes> cgroup_limit;

  bool operator==(const OomKill&) const = default;
};

/// A file that is the stdout or stderr of the job's processes; this run wrote from `offset` on.
struct OutputFile {
  std::string path;
  std::int64_t offset = 0;

  bool operator==(const OutputFile&) const = default;
};

/// The source of a job's memory total.
enum class Accounting { processes, cgroup };

struct Measurement {
  Peaks peaks;  ///< all absent if no process of the job was seen
  ProcessLimits limits;
  std::vector<ProgramStats> programs;  ///< largest first; a bounded number
  std::vector<TimelineRow> timeline;
  std::optional<Seconds> interval;  ///< the mean time between samples
  bool process_events = false;      ///< the kernel reported every fork and exit
  Accounting accounting = Accounting::processes;
  std::vector<SamplingGap> gaps;
  std::optional<OomKill> oom_kill;
  std::vector<std::string> outlived_by;  ///< programs that still ran when the job ended
  std::optional<Bytes> least_available;  ///< the node's lowest MemAvailable while the job ran
  std::vector<JobStep> steps;            ///< by start time; a bounded number
  /// Absent if refusals were not traced; a bounded number.
  std::optional<std::vector<AllocationFailure>> allocation_failures;
  bool trace_incomplete = false;  ///< a refusal may be missing from `allocation_failures`

  bool operator==(const Measurement&) const = default;
};

}  // namespace pbsmem

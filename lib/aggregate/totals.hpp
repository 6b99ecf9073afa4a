// The memory use of a run, and counts and sums over many.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "aggregate/dataset.hpp"

namespace pbsmem::summary {

constexpr std::size_t kVerdictCount = static_cast<std::size_t>(Verdict::unmeasured) + 1;
constexpr std::size_t kOutcomeCount = static_cast<std::size_t>(RunOutcome::died_of_memory) + 1;

/// Whether a row represents its whole run, or its own node.
enum class RowScope { run, node };

struct MemoryUsage {
  CompactSize peak;
  Bytes used;  ///< the peak, or with swap what could not be reclaimed, if that is more
  CompactSize reserved;
  ResourceSizesMiB required{};
  int cores = 0;
  bool is_queue_default = false;
  bool is_lower_bound = false;  ///< memory went unmeasured, or a node's line is missing
  bool has_upper_bound = true;
  bool has_breach = false;
  float cap_share = 0;  ///< the largest of its nodes; 0 is unknown
};

MemoryUsage compute_usage(const Dataset& dataset, const NodeRow& row, RowScope scope);

/// A sum of amount x duration. It is an integer, so the order of the terms changes nothing.
class TimeIntegral {
 public:
  void add_term(std::int64_t amount, Milliseconds duration) {
    sum_ += static_cast<__int128_t>(amount) * duration.count();
  }
  void add_integral(const TimeIntegral& other) { sum_ += other.sum_; }
  /// In amount x hours.
  double get_hours() const { return static_cast<double>(sum_) / Milliseconds(1h).count(); }

 private:
  __int128_t sum_ = 0;
};

/// Over the runs whose reservation, whole peak and walltime are known. Absent if there is none.
struct ReservationTotals {
  TimeIntegral reserved;
  TimeIntegral unused;
  std::int64_t run_count = 0;

  std::optional<double> get_reserved_gib_hours() const;
  std::optional<double> get_unused_gib_hours() const;
  std::optional<double> get_unused_share() const;
};

struct KillTotals {
  TimeIntegral core_time;
  std::int64_t run_count = 0;
};

struct JobTotals {
  ReservationTotals requested;  ///< what users asked for
  ReservationTotals defaulted;  ///< what a queue's default reserved
  std::array<KillTotals, kScenarioCount> kills{};
  std::int64_t job_count = 0;
  std::int64_t unmeasured_count = 0;
  std::int64_t lower_bound_count = 0;
  std::int64_t capped_count = 0;
  std::int64_t breach_count = 0;
  std::int64_t accounting_count = 0;
  std::int64_t spared_by_grace_count = 0;
  std::array<std::int64_t, kOutcomeCount> outcome_counts{};
  std::array<std::int64_t, kVerdictCount> verdict_counts{};
  WallTime first_end = WallTime::max();
  WallTime last_end = WallTime::min();

  void add_run(const NodeRow& row, const MemoryUsage& usage);
  void add_totals(const JobTotals& other);

  bool has_end_time() const { return first_end <= last_end; }
  std::int64_t count_outcome(RunOutcome outcome) const {
    return outcome_counts[static_cast<std::size_t>(outcome)];
  }
  /// Includes the jobs that died of memory.
  std::int64_t count_failures() const {
    return count_outcome(RunOutcome::failed) + count_outcome(RunOutcome::died_of_memory);
  }
  double get_failed_share() const {
    return static_cast<double>(count_failures()) / static_cast<double>(job_count);
  }
};

/// The reserved memory that the run did not use. Absent if that, or the whole peak, is unknown.
CompactSize compute_unused_memory(const NodeRow& row, const MemoryUsage& usage);

double convert_to_gib_hours(const TimeIntegral& byte_time);

}  // namespace pbsmem::summary

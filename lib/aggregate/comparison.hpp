// A period's totals beside those of the period before it.
#pragma once

#include <optional>

#include "aggregate/summary.hpp"

namespace pbsmem::summary {

/// `previous_start` <= `start` < `end`; each period excludes its end.
struct ComparedPeriods {
  WallTime previous_start;
  WallTime start;
  WallTime end;
};

/// The current period is `period` if that has a start, and otherwise its last 30 days. An open
/// period ends with the day of `last_end`. Whole months are compared with as many whole months.
ComparedPeriods choose_compared_periods(const TimeRange& period, WallTime last_end);

struct PeriodComparison {
  ComparedPeriods periods;
  JobTotals current;
  JobTotals previous;
  RowList previous_runs;
  /// Set if the input begins well inside the previous period, whose totals are then too low.
  std::optional<WallTime> input_start;
};

/// Absent if no run has an end time.
std::optional<PeriodComparison> compare_with_previous_period(const Summary& summary);

}  // namespace pbsmem::summary

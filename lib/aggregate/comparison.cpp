#include "aggregate/comparison.hpp"

#include <algorithm>

namespace pbsmem::summary {
namespace {

std::optional<std::chrono::year_month> get_month_starting_at(WallTime time) {
  const auto day = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(day);
  if (time != day || date.day() != std::chrono::day(1)) return std::nullopt;
  return date.year() / date.month();
}

}  // namespace

ComparedPeriods choose_compared_periods(const TimeRange& period, WallTime last_end) {
  using std::chrono::days;
  const WallTime end = period.until.value_or(std::chrono::floor<days>(last_end) + days(1));
  const WallTime start = period.since.value_or(end - days(30));
  const auto first_month = get_month_starting_at(start);
  const auto end_month = get_month_starting_at(end);
  if (!period.since || !first_month || !end_month) return {start - (end - start), start, end};
  return {std::chrono::sys_days((*first_month - (*end_month - *first_month)) / 1), start, end};
}

std::optional<PeriodComparison> compare_with_previous_period(const Summary& summary) {
  if (!summary.totals.has_end_time()) return std::nullopt;
  const Dataset& dataset = *summary.dataset;
  PeriodComparison comparison{
      choose_compared_periods(summary.query.period, summary.totals.last_end)};
  const auto [previous_start, start, end] = comparison.periods;
  WallTime first_end = end;
  for (const RowPartition& partition : dataset.partitions) {
    for (const NodeRow& row : partition.rows) {
      if (!row.end_time) continue;
      const WallTime time = *row.end_time;
      first_end = std::min(first_end, time);
      if (!row.is_selected_run || time < previous_start || time >= end) continue;
      if (time < start) comparison.previous_runs.push_back(&row);
      (time < start ? comparison.previous : comparison.current)
          .add_run(row, compute_usage(dataset, row, RowScope::run));
    }
  }
  if (first_end > previous_start + (start - previous_start) / 10)
    comparison.input_start = first_end;
  return comparison;
}

}  // namespace pbsmem::summary

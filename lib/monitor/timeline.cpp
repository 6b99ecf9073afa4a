#include "monitor/timeline.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pbsmem {

Timeline::Timeline(const std::vector<TimelineRow>& resumed) {
  for (const TimelineRow& row : resumed) add_row(row);
}

void Timeline::add_row(const TimelineRow& row) {
  merge_row(row);
  while (rows_.size() > kMaxRowCount) {
    row_duration_ *= 2;
    for (const TimelineRow& old : std::exchange(rows_, {})) merge_row(old);
  }
}

void Timeline::merge_row(const TimelineRow& row) {
  if (rows_.empty() ||
      std::floor(row.elapsed / row_duration_) > std::floor(rows_.back().elapsed / row_duration_)) {
    rows_.push_back(row);
    return;
  }
  TimelineRow& last = rows_.back();
  last = {std::max(last.elapsed, row.elapsed), std::max(last.rss, row.rss),
          std::max(last.swap, row.swap), std::max(last.largest_vmem, row.largest_vmem),
          std::max(last.processes, row.processes)};
}

}  // namespace pbsmem

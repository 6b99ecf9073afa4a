// A job's memory over time, in bounded space however long it runs. Pure.
#pragma once

#include <vector>

#include "model/measurement.hpp"

namespace pbsmem {

class Timeline {
 public:
  static constexpr std::size_t kMaxRowCount = 1000;

  explicit Timeline(const std::vector<TimelineRow>& resumed = {});

  /// Beyond kMaxRowCount, the duration of a row doubles; each keeps the maximum over it.
  void add_row(const TimelineRow& row);
  const std::vector<TimelineRow>& get_rows() const { return rows_; }

 private:
  void merge_row(const TimelineRow& row);

  std::vector<TimelineRow> rows_;
  Seconds row_duration_ = 25ms;
};

}  // namespace pbsmem

#include "monitor/peak_tracker.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace pbsmem {
namespace {

void update_peak(std::optional<Bytes>& peak, std::optional<Bytes> size) {
  peak = std::max(peak, size);
}

Seconds round_to_milliseconds(Seconds time) {
  return Seconds(std::round(time.count() * 1e3) / 1e3);
}

}  // namespace

PeakTracker::PeakTracker(Measurement resumed, Seconds resumed_until)
    : measurement_(std::move(resumed)),
      timeline_(std::exchange(measurement_.timeline, {})),
      program_stats_(std::exchange(measurement_.programs, {})),
      elapsed_(resumed_until) {
  Peaks& peaks = measurement_.peaks;
  if (!peaks.rss) return;
  time_with_processes_ = sampled_time_ = resumed_until;
  byte_seconds_ = static_cast<double>(peaks.mean_rss.value_or(0_B).count()) * resumed_until.count();
  sample_count_ = static_cast<std::int64_t>(
      resumed_until / std::max<Seconds>(measurement_.interval.value_or(1s), 1ms));
  is_unbounded_ = !peaks.rss_upper;
  resumed_upper_bound_ = peaks.rss_upper.value_or(0_B);
  // With a bound, build_measurement() derives the mark again, and a later peak can clear it.
  if (peaks.rss_upper) peaks.at_least = false;
}

void PeakTracker::update_max_usage(Bytes rss, Bytes unreclaimable) {
  Peaks& peaks = measurement_.peaks;
  // The time of a plateau's peak is its start, not that of its last few pages.
  if (!peaks.rss || rss > *peaks.rss + *peaks.rss / 10'000) peaks.rss_at = elapsed_;
  const Bytes swap = sample_.total[MemoryKind::swapped].low;
  update_peak(peaks.rss, rss);
  update_peak(peaks.held, unreclaimable);
  update_peak(peaks.swap, swap);
  if (sample_.are_kinds_known) update_peak(peaks.mapped_file, sample_.total[MemoryKind::file].low);
  update_peak(peaks.page_tables, sample_.page_tables);
  update_peak(peaks.summed_rss, std::max(totals_.summed_rss, rss));
  update_peak(peaks.summed_vmem,
              std::max<std::optional<Bytes>>(totals_.summed_vmem, peaks.process_vmem));
  timeline_.add_row({elapsed_, rss, swap, totals_.largest_vmem,
                     std::max(totals_.process_count, rss > 0_B ? 1 : 0)});
}

void PeakTracker::add_sample(Seconds elapsed, const MemorySample& sample,
                             const ProcessTotals& totals) {
  const Bytes previous_rss = std::exchange(sample_, sample).total.get_resident_size().low;
  const int previous_process_count = std::exchange(totals_, totals).process_count;
  const Seconds previous_elapsed = std::exchange(elapsed_, round_to_milliseconds(elapsed));
  const Seconds interval = elapsed_ - previous_elapsed;
  sampled_time_ += interval;
  ++sample_count_;
  const bool has_processes = previous_process_count + totals.process_count > 0;
  if (has_processes) {
    time_with_processes_ += interval;
    const Bytes mean_rss = (previous_rss + sample.total.get_resident_size().low) / 2;
    byte_seconds_ += static_cast<double>(mean_rss.count()) * interval.count();
  }
  is_unbounded_ |= !sample.is_upper_bound_complete;
  record_unmeasured_peak(sample.unrecorded_peak);
  // Before the job's first program, its cgroup holds only pages of the MOM's fork.
  if (has_processes || (sample.peak_rss > 0_B && get_peaks().process_rss)) {
    update_max_usage(sample.peak_rss, sample.peak_unreclaimable);
  }
}

void PeakTracker::record_process_sizes(const ProcessName& name, Bytes rss, Bytes vmem,
                                       std::optional<Bytes> data) {
  program_stats_.record_sizes(name, rss, vmem, data);
  update_peak(measurement_.peaks.process_rss, rss);
  update_peak(measurement_.peaks.process_vmem, vmem);
  update_peak(measurement_.peaks.process_data, data);
}

void PeakTracker::record_process_peak(Bytes rss) {
  update_peak(measurement_.peaks.process_rss, rss);
  if (rss <= get_peaks().rss) return;
  const Bytes mapped_files = get_peaks().mapped_file.value_or(0_B);
  // If the job was sampled with large mapped files, the rest may be mapped files too.
  update_max_usage(rss, mapped_files > get_tolerance(rss) ? 0_B : rss - mapped_files);
}

void PeakTracker::record_unmeasured_memory(Bytes size) {
  record_unmeasured_peak(sample_.total.get_resident_size().low + size);
}

void PeakTracker::record_unmeasured_peak(Bytes rss) {
  unmeasured_peak_ = std::max(unmeasured_peak_, rss);
}

void PeakTracker::add_gap(SamplingGap gap) {
  constexpr std::size_t kMaxGapCount = 32;
  gap = {round_to_milliseconds(gap.from), round_to_milliseconds(gap.to)};
  if (measurement_.gaps.size() < kMaxGapCount) measurement_.gaps.push_back(gap);
  measurement_.gaps.back().to = elapsed_ = gap.to;
  mark_as_lower_bound();
}

bool PeakTracker::is_peak_lower_bound() const {
  const Peaks& peaks = measurement_.peaks;
  return peaks.rss && (peaks.at_least ||
                       std::max({unmeasured_peak_, resumed_upper_bound_, sample_.upper_bound}) >
                           *peaks.rss + get_tolerance(*peaks.rss) * 2);
}

Measurement PeakTracker::build_measurement(
    const std::vector<NamedProcess>& running_processes) const {
  Measurement result = measurement_;
  ProgramStatsTable program_stats = program_stats_;
  for (const NamedProcess& process : running_processes) {
    program_stats.increment_process_count(process.name, std::nullopt);
  }
  result.programs = program_stats.list_programs();
  result.timeline = timeline_.get_rows();
  if (sample_count_ > 0) result.interval = round_to_milliseconds(sampled_time_ / sample_count_);
  Peaks& peaks = result.peaks;
  if (!peaks.rss) {
    peaks = {};
    return result;
  }
  const Bytes rss = *peaks.rss;
  if (byte_seconds_ > 0) {
    const double mean_bytes = byte_seconds_ / time_with_processes_.count();
    peaks.mean_rss = std::min(rss, Bytes(static_cast<std::int64_t>(mean_bytes)));
  }
  const Bytes max_accurate_peak = rss + get_tolerance(rss) * 2;
  const Bytes upper_bound = std::max({rss, resumed_upper_bound_, sample_.upper_bound});
  peaks.at_least |= unmeasured_peak_ > max_accurate_peak;
  peaks.rss_upper.reset();
  if (!is_unbounded_ && !peaks.at_least) peaks.rss_upper = std::max(upper_bound, unmeasured_peak_);
  peaks.at_least = is_peak_lower_bound();
  return result;
}

}  // namespace pbsmem

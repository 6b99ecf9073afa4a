#include "monitor/footprint.hpp"

#include <algorithm>
#include <list>
#include <random>
#include <set>
#include <span>

#include "monitor/peak_tracker.hpp"
#include "monitor/transient_peaks.hpp"
#include "support/catch.hpp"

using namespace pbsmem;

namespace {

/// A process in a model that knows every page, a MiB each.
struct ProcessModel {
  std::vector<int> private_pages;
  std::set<int> shared_pages;
  ProcessSharing sharing;
  Bytes copied;

  MemoryUsage get_usage() const {
    MemoryUsage usage;
    usage[MemoryKind::anonymous] = 1_MiB * std::ssize(private_pages);
    usage[MemoryKind::shared] = 1_MiB * std::ssize(shared_pages);
    return usage;
  }
};

ByteBounds count_pages(const std::list<ProcessModel>& processes, MemoryKind kind) {
  std::set<int> pages;
  Bytes sum;
  for (const ProcessModel& process : processes) {
    if (kind == MemoryKind::anonymous)
      pages.insert(process.private_pages.begin(), process.private_pages.end());
    if (kind == MemoryKind::shared)
      pages.insert(process.shared_pages.begin(), process.shared_pages.end());
    sum += process.get_usage()[kind];
  }
  return {1_MiB * std::ssize(pages), sum};
}

}  // namespace

TEST_CASE("the true total stays between the bounds, and a scan closes them") {
  const unsigned seed = GENERATE(range(0U, 100U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  const auto draw_below = [&random](std::size_t limit) {
    return static_cast<int>(random() % limit);
  };
  MemoryFootprint footprint;
  std::list<ProcessModel> processes(1);
  int next_page_id = 0;
  for (int step = 0; step < 60; ++step) {
    ProcessModel& process = *std::next(processes.begin(), draw_below(processes.size()));
    const int operation = draw_below(7);
    const int size = 1 + draw_below(30);
    Bytes faulted;
    for (int page = 0; page < size; ++page) {
      if (operation == 0) process.private_pages.push_back(next_page_id++);
      if (operation == 1 && !process.private_pages.empty()) process.private_pages.pop_back();
      if (operation == 2) process.shared_pages.insert(draw_below(80));
      if (operation == 3 && page < std::ssize(process.private_pages)) {
        process.private_pages[page] = next_page_id++;
        faulted += 1_MiB;
      }
    }
    if (operation == 4) {
      process.sharing.record_fork(process.get_usage()[MemoryKind::anonymous]);
      ProcessModel& child = processes.emplace_back(ProcessModel{process.private_pages});
      const Bytes inherited = child.get_usage()[MemoryKind::anonymous];
      footprint.add_process(child.sharing, child.get_usage(), {inherited, inherited});
    }
    if (operation == 5) process = {.sharing = process.sharing};
    footprint.update_process(process.sharing, process.get_usage(), faulted);
    for (const ProcessModel& each : processes) footprint.accumulate_process(each.sharing);
    footprint.finish_sample();
    MemoryBounds overlap;
    for (const MemoryKind kind : kMemoryKinds) {
      const auto [expected, sum] = count_pages(processes, kind);
      CHECK(footprint.get_total()[kind].low <= expected);
      CHECK(footprint.get_total()[kind].high >= expected);
      overlap[kind] = {sum - expected, sum - expected};
    }
    if (operation != 6) continue;
    footprint.begin_scan();
    for (ProcessModel& each : processes) each.sharing.copied = 0_B;
    footprint.apply_scan(overlap);
    CHECK(footprint.get_total().get_resident_size().get_bounds_width() == 0_B);
  }
}

TEST_CASE("private growth needs no scan") {
  MemoryFootprint footprint;
  std::array<ProcessSharing, 2> sharings;
  MemoryUsage usage;
  for (const Bytes size : {1_MiB, 4_GiB, 2_GiB}) {
    usage[MemoryKind::anonymous] = size;
    for (ProcessSharing& sharing : sharings) {
      footprint.update_process(sharing, usage, 100_MiB);
      footprint.accumulate_process(sharing);
    }
    footprint.finish_sample();
    CHECK(footprint.get_total().get_resident_size() == ByteBounds{size * 2, size * 2});
  }
}

TEST_CASE("short-lived processes add up only where their lifetimes overlap") {
  TransientPeakEstimator estimator;
  const Instant start = Instant{} + 1h;
  estimator.add_possible_usage(100_MiB, 0_B, start, start + 10ms);
  estimator.add_possible_usage(200_MiB, 0_B, start + 10ms, start + 30ms);
  estimator.add_possible_usage(50_MiB, 0_B, start + 20ms, start + 40ms);
  estimator.add_spike({100_MiB, 100_MiB});
  estimator.add_spike({200_MiB, 12_MiB});
  const TransientPeakBounds bounds = estimator.finish_interval({}, {});
  CHECK(bounds.high == 250_MiB);
  CHECK(bounds.low == 200_MiB);
  CHECK(bounds.unreclaimable_low == 100_MiB);
}

TEST_CASE("the costliest job is slowed first") {
  CHECK(compute_fair_share({0.1, 0.1, 5}, 1) == Approx(0.8));
  CHECK(compute_fair_share({3, 4}, 1) == Approx(0.5));
  CHECK(compute_fair_share({0.1, 0.2}, 1) >= 0.2);
}

TEST_CASE("the budget lengthens an interval only as far as a 5 s peak is still sampled") {
  const auto get_steady_interval = [](Seconds cost, Seconds longest = kMaxSampleInterval) {
    SampleIntervalController controller;
    Seconds interval{};
    for (int sample = 0; sample < 100; ++sample) {
      interval = controller.compute_next_interval({}, cost, {.longest = longest});
    }
    return interval.count();
  };
  CHECK(get_steady_interval(100us) == Approx(0.1));
  CHECK(get_steady_interval(3ms) == Approx(1));
  CHECK(get_steady_interval(200ms) == Approx(3));
  CHECK(get_steady_interval(100ms, kMaxEnforcedInterval) == Approx(0.5));
}

TEST_CASE("a job that always needs short intervals gets only the burst share") {
  SampleIntervalController controller;
  Seconds elapsed{};
  int sample_count = 0;
  for (; elapsed < 1h; ++sample_count) {
    const Instant now(std::chrono::duration_cast<Clock::duration>(elapsed));
    elapsed += controller.compute_next_interval(now, 100us, {.desired = 2ms});
  }
  CHECK(100us * sample_count / elapsed < 0.001 + kBurstCpuShare * 1.2);
}

TEST_CASE("neither the budget nor earlier ineffective scans delay a needed scan beyond 2 s") {
  const ScanUncertainty uncertainty{.threshold = 20_MiB,
                                    .peak_excess = 1_GiB,
                                    .suspected_copies = 1_GiB,
                                    .change = 100_MiB,
                                    .estimated_cost = 480ms};
  SmapsScanScheduler scheduler;
  Instant now = Instant{} + 1h;
  for (int scan_count = 0; scan_count < 10; ++scan_count) {
    const Instant previous_end = now;
    while (!scheduler.should_start_scan(now, uncertainty, false)) {
      now += 100ms;
      REQUIRE(now - previous_end <= 2s);
    }
    scheduler.record_scan(now += 480ms, 480ms, false);
  }
}

TEST_CASE("a scan during which the forks exit does not widen the bounds") {
  MemoryFootprint footprint;
  std::array<ProcessSharing, 9> sharings;
  MemoryUsage usage;
  usage[MemoryKind::anonymous] = 600_MiB;
  footprint.add_process(sharings[0], usage, {});
  sharings[0].record_fork(600_MiB);
  for (ProcessSharing& child : std::span(sharings).subspan(1)) {
    footprint.add_process(child, usage, {600_MiB, 600_MiB});
  }
  for (const ProcessSharing& sharing : sharings) footprint.accumulate_process(sharing);
  footprint.finish_sample();
  footprint.begin_scan();
  MemoryBounds overlap;
  overlap[MemoryKind::anonymous] = {1_GiB, 5_GiB};
  footprint.apply_scan(overlap);
  CHECK(footprint.get_total().get_resident_size() == ByteBounds{600_MiB, 600_MiB});
}

TEST_CASE("a peak is a lower bound exactly if the upper bound is beyond the tolerance") {
  const auto [upper_bound, expected] =
      GENERATE(table<Bytes, bool>({{1030_MiB, false}, {1031_MiB, true}}));
  PeakTracker tracker;
  tracker.add_sample(1s, {.peak_rss = 1000_MiB, .upper_bound = upper_bound}, {.process_count = 1});
  const Measurement measurement = tracker.build_measurement({});
  CHECK(measurement.peaks.at_least == expected);
  CHECK(measurement.peaks.rss_upper == upper_bound);
  CHECK(PeakTracker(measurement, 1s).build_measurement({}).peaks == measurement.peaks);

  tracker.record_unmeasured_memory(2_GiB);
  CHECK(tracker.build_measurement({}).peaks.at_least);
  CHECK_FALSE(tracker.build_measurement({}).peaks.rss_upper);
}

TEST_CASE("the timeline of 30 days is bounded, and keeps the peak and the mean") {
  PeakTracker tracker;
  for (Seconds elapsed = 0s; elapsed < 30 * 24h; elapsed += 30s) {
    const Bytes size = elapsed == 100h ? 9_GiB : elapsed < 15 * 24h ? 1_GiB : 3_GiB;
    MemorySample sample{.peak_rss = size};
    sample.total[MemoryKind::anonymous] = {size, size};
    tracker.add_sample(elapsed, sample, {.process_count = 1});
  }
  const Measurement measurement = tracker.build_measurement({});
  CHECK(measurement.peaks.rss_at == 100h);
  CHECK(measurement.peaks.mean_rss.value() / 2_GiB == Approx(1).margin(0.001));
  CHECK(measurement.timeline.size() <= Timeline::kMaxRowCount);
  CHECK(measurement.timeline.size() > Timeline::kMaxRowCount / 3);
  CHECK(std::ranges::max(measurement.timeline, {}, &TimelineRow::rss).rss == 9_GiB);
}

// Findings beside the verdict.

#include <algorithm>
#include <array>
#include <ranges>

#include "diagnosis/rules.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

/// A smaller amount gets no note.
constexpr Bytes kMinNoteSize = 100_MiB;

std::vector<std::string> list_node_names(const Record& record, const auto& predicate) {
  return record.nodes | std::views::filter(predicate) | std::views::transform(&NodeReport::name) |
         std::ranges::to<std::vector>();
}

std::optional<JobNote> check_unreported_nodes(const Record& record) {
  auto names = list_node_names(record, [](const NodeReport& node) { return !node.reported; });
  if (names.empty()) return {};
  return note::UnreportedNodes{std::move(names)};
}

std::optional<JobNote> check_unmeasured_nodes(const Record& record) {
  auto names = list_node_names(
      record, [](const NodeReport& node) { return node.reported && !node.measurement.peaks.rss; });
  if (names.empty() || !record.peaks.rss) return {};
  return note::UnmeasuredNodes{std::move(names)};
}

std::optional<JobNote> check_gaps(const Record& record) {
  note::SamplingGaps gaps{};
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    for (const SamplingGap& gap : record.nodes[i].measurement.gaps) {
      if (gaps.count++ == 0 || gap.to - gap.from > gaps.longest.to - gaps.longest.from) {
        gaps = {i, gap, gaps.count};
      }
    }
  }
  return gaps.count > 0 ? std::optional<JobNote>(gaps) : std::nullopt;
}

std::optional<JobNote> check_near_limit(const Record& record) {
  auto usages = list_limit_usages(record);
  std::erase_if(usages, [](const LimitUsage& usage) {
    return usage.get_share() < kNearLimitShare || usage.program.empty() || usage.program == "java";
  });
  if (usages.empty()) return {};
  return note::NearLimit{std::ranges::max(usages, {}, &LimitUsage::get_share)};
}

/// The exceptions to "the limit is pvmem".
std::optional<JobNote> check_limit_differs(const Record& record) {
  using enum note::LimitDiffers::Reason;
  const Request& request = record.request;
  const auto limit = record.limits.address_space;
  if (!request.pvmem || !record.peaks.process_vmem || record.no_limit) return {};
  if (limit && *limit <= *request.pvmem && *limit > *request.pvmem - 4_KiB) return {};
  if (limit && limit < request.pvmem) {
    return note::LimitDiffers{request.vmem >= limit ? smaller_vmem : smaller_limit};
  }
  if (request.pmem > request.pvmem) return note::LimitDiffers{pmem_contradicts};
  const bool is_mem_larger =
      request.mem > multiply_bytes_saturating(*request.pvmem, count_job_cores(record));
  return note::LimitDiffers{is_mem_larger ? mem_contradicts : not_applied};
}

std::optional<JobNote> check_node_pressure(const Record& record) {
  auto names = list_node_names(record, [&record](const NodeReport& node) {
    return has_memory_pressure(node) && is_usage_within_share(record, node) &&
           !node.measurement.oom_kill;
  });
  if (names.empty()) return {};
  return note::NodePressure{std::move(names)};
}

/// Growth is steady if each eighth of the run after the first two added a similar amount.
std::optional<JobNote> check_steady_growth(const Record& record) {
  constexpr std::size_t kSegmentCount = 8;
  constexpr std::size_t kWarmUpSegments = 2;
  const NodeReport& node = find_highest_usage_node(record);
  const auto& rows = node.measurement.timeline;
  if (rows.size() < kSegmentCount || rows.back().elapsed < kMinRepresentativeRun) return {};
  const Seconds segment_duration = rows.back().elapsed / kSegmentCount;
  // Means, since transient spikes would hide a trend in the maxima.
  std::array<Bytes, kSegmentCount> means{};
  double row_start = 0;
  for (const TimelineRow& row : rows) {
    const double row_end = std::max(row_start, row.elapsed / segment_duration);
    for (std::size_t i = 0; i < kSegmentCount; ++i) {
      const auto start = static_cast<double>(i);
      const double overlap = std::min(row_end, start + 1) - std::max(row_start, start);
      if (overlap > 0) means.at(i) += (row.rss + row.swap).scale_bytes(overlap);
    }
    row_start = row_end;
  }
  const Bytes growth = means.back() - means[kWarmUpSegments - 1];
  if (growth < kMinNoteSize || growth < means.back() / 5) return {};
  const Bytes per_segment = growth / (kSegmentCount - kWarmUpSegments);
  for (std::size_t i = kWarmUpSegments; i < kSegmentCount; ++i) {
    if (means.at(i) - means.at(i - 1) < per_segment / 3) return {};
  }
  return note::SteadyGrowth{static_cast<std::size_t>(&node - record.nodes.data()),
                            multiply_bytes_saturating(per_segment, 1h / segment_duration)};
}

std::optional<JobNote> check_imbalance(const Record& record) {
  const auto get_rss_per_core = [&record](const NodeReport* node) {
    return node->measurement.peaks.rss.value_or(0_B) / count_node_cores(record, *node);
  };
  std::vector<const NodeReport*> measured;
  for (const NodeReport& node : record.nodes) {
    if (node.measurement.peaks.rss) measured.push_back(&node);
  }
  if (measured.size() < 2) return {};
  const auto [low, high] = std::ranges::minmax(measured, {}, get_rss_per_core);
  const Bytes difference = get_rss_per_core(high) - get_rss_per_core(low);
  if (difference < get_rss_per_core(low) / 2 ||
      multiply_bytes_saturating(difference, count_node_cores(record, *high)) < kMinNoteSize) {
    return {};
  }
  return note::NodeImbalance{high->name, get_rss_per_core(high), low->name, get_rss_per_core(low)};
}

std::optional<JobNote> check_residual_processes(const Record& record) {
  std::vector<std::string> names;
  for (const NodeReport& node : record.nodes) names.append_range(node.measurement.outlived_by);
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  if (names.empty()) return {};
  return note::ResidualProcesses{std::move(names)};
}

std::optional<JobNote> check_qstat_memory_usage(const Record& record) {
  using enum note::QstatDiffers::Reason;
  const Peaks& peaks = record.peaks;
  if (!record.scheduler_mem || !peaks.rss) return {};
  const auto [low, high] = std::minmax(*record.scheduler_mem, *peaks.rss);
  if (high - low < std::max(kMinNoteSize, low / 2)) return {};
  return note::QstatDiffers{record.scheduler_mem < peaks.rss ? sparse_sampling
                            : peaks.summed_rss > multiply_bytes_saturating(*peaks.rss, 1.25)
                                ? shared_pages
                            : peaks.at_least ? partly_measured
                                             : page_cache};
}

}  // namespace

std::vector<JobNote> list_notes(const Record& record, Verdict verdict) {
  const Peaks& peaks = record.peaks;
  const Bytes resident = get_resident_peak(peaks);
  const bool is_death = is_memory_failure(verdict);
  const bool has_failed = is_death || verdict == Verdict::failed_other;
  std::vector<JobNote> notes;
  const auto add_note = [&notes](const std::optional<JobNote>& note, bool applies = true) {
    if (note && applies) notes.push_back(*note);
  };
  add_note(check_unreported_nodes(record));
  add_note(check_unmeasured_nodes(record));
  add_note(check_gaps(record));
  add_note(note::LowerBound{}, std::ranges::any_of(record.nodes, [](const NodeReport& node) {
             return node.measurement.peaks.at_least && node.measurement.gaps.empty();
           }));
  add_note(note::NoEpilogue{}, !record.exit_status);
  add_note(note::UnexplainedMessage{}, !is_death && has_uncontradicted_message(record) &&
                                           find_log_match(record, MessageKind::worker) == nullptr);
  // A failure's explanation states this itself.
  add_note(note::TracingUnavailable{},
           !has_failed && record.limits != ProcessLimits{} &&
               std::ranges::any_of(record.nodes, [](const NodeReport& node) {
                 return node.measurement.peaks.rss && !is_node_traced(node);
               }));
  add_note(check_near_limit(record), !has_failed);
  add_note(check_limit_differs(record));
  add_note(check_node_pressure(record));
  add_note(note::SwapUsed{}, peaks.swap >= std::clamp(resident / 20, 1_MiB, kMinNoteSize));
  add_note(check_steady_growth(record));
  add_note(check_imbalance(record));
  add_note(check_residual_processes(record));
  add_note(note::MappedFileShare{}, peaks.mapped_file >= std::max(kMinNoteSize, resident / 4));
  const auto mem = record.request.mem;
  add_note(note::SummedRssExceedsRequest{},
           verdict != Verdict::scheduler_killed && mem && peaks.summed_rss > mem &&
               get_unreclaimable_peak(peaks) <= *mem &&
               get_resource_semantics(record).mem_limits_summed_rss == true);
  add_note(check_qstat_memory_usage(record));
  return notes;
}

}  // namespace pbsmem

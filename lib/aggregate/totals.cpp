#include "aggregate/totals.hpp"

#include <algorithm>
#include <functional>

namespace pbsmem::summary {

MemoryUsage compute_usage(const Dataset& dataset, const NodeRow& row, RowScope scope) {
  const Allocation& allocation = dataset.allocations[row.allocation];
  const bool is_run = scope == RowScope::run;
  MemoryUsage usage{
      .reserved = is_run ? allocation.job_reserved : allocation.node_reserved,
      .cores = std::max((is_run ? allocation.cores : allocation.node_cores).value_or(0), 0),
      .is_queue_default = allocation.is_queue_default};
  // The scheduler has no figure for one of several nodes.
  if (!is_run && row.source == EntrySource::accounting && allocation.node_count > 1) return usage;

  Bytes peak;
  int measured_count = 0;
  int row_count = 0;
  for (const NodeRow* node = &row; node != nullptr; node = is_run ? node->next_node : nullptr) {
    ++row_count;
    usage.has_breach = usage.has_breach || node->has_breach;
    usage.has_upper_bound = usage.has_upper_bound && node->has_upper_bound;
    usage.is_lower_bound = usage.is_lower_bound || node->is_lower_bound;
    std::ranges::transform(usage.required, node->required, usage.required.begin(),
                           std::ranges::max);
    usage.cap_share = std::max(usage.cap_share, node->cap_share);
    if (!node->peak) continue;
    ++measured_count;
    peak = std::min(peak + *node->peak, kMaxSize);
    usage.used = std::min(usage.used + std::max(*node->peak, node->unreclaimable_peak), kMaxSize);
  }
  if (measured_count > 0) usage.peak = peak;
  const int node_count = is_run ? std::max(allocation.node_count, row_count) : 1;
  usage.is_lower_bound =
      measured_count > 0 && (usage.is_lower_bound || measured_count < node_count);

  return usage;
}

CompactSize compute_unused_memory(const NodeRow& row, const MemoryUsage& usage) {
  if (!usage.peak || usage.is_lower_bound || !usage.reserved) return {};
  // The peak of a job that was denied memory does not show what it required.
  if (row.was_denied_memory()) return 0_B;
  return std::max(*usage.reserved - usage.used, 0_B);
}

double convert_to_gib_hours(const TimeIntegral& byte_time) {
  return byte_time.get_hours() / (1_GiB).count();
}

std::optional<double> ReservationTotals::get_reserved_gib_hours() const {
  return run_count > 0 ? std::optional(convert_to_gib_hours(reserved)) : std::nullopt;
}

std::optional<double> ReservationTotals::get_unused_gib_hours() const {
  return run_count > 0 ? std::optional(convert_to_gib_hours(unused)) : std::nullopt;
}

std::optional<double> ReservationTotals::get_unused_share() const {
  const double total = reserved.get_hours();
  return total > 0 ? std::optional(unused.get_hours() / total) : std::nullopt;
}

void JobTotals::add_run(const NodeRow& row, const MemoryUsage& usage) {
  ++job_count;
  ++outcome_counts[static_cast<std::size_t>(row.outcome)];
  if (row.has_verdict) ++verdict_counts[static_cast<std::size_t>(row.verdict)];
  unmeasured_count += usage.peak ? 0 : 1;
  lower_bound_count += usage.is_lower_bound ? 1 : 0;
  capped_count += usage.cap_share > 0 ? 1 : 0;
  breach_count += usage.has_breach ? 1 : 0;
  accounting_count += row.source == EntrySource::accounting ? 1 : 0;
  if (row.end_time) {
    first_end = std::min(first_end, *row.end_time);
    last_end = std::max(last_end, *row.end_time);
  }

  if (const auto unused = compute_unused_memory(row, usage); unused && row.walltime) {
    ReservationTotals& totals = usage.is_queue_default ? defaulted : requested;
    ++totals.run_count;
    totals.reserved.add_term(usage.reserved->count(), *row.walltime);
    totals.unused.add_term(unused->count(), *row.walltime);
  }
  if (row.killing_scenarios == 0) return;
  if ((row.killing_scenarios & (kSparedByGrace | 1)) == kSparedByGrace) ++spared_by_grace_count;
  for (std::size_t scenario = 0; scenario < kScenarioCount; ++scenario) {
    if ((row.killing_scenarios >> scenario & 1) == 0) continue;
    ++kills[scenario].run_count;
    if (row.walltime) kills[scenario].core_time.add_term(usage.cores, *row.walltime);
  }
}

void JobTotals::add_totals(const JobTotals& other) {
  for (const auto member : {&JobTotals::requested, &JobTotals::defaulted}) {
    (this->*member).reserved.add_integral((other.*member).reserved);
    (this->*member).unused.add_integral((other.*member).unused);
    (this->*member).run_count += (other.*member).run_count;
  }
  for (std::size_t scenario = 0; scenario < kScenarioCount; ++scenario) {
    kills[scenario].core_time.add_integral(other.kills[scenario].core_time);
    kills[scenario].run_count += other.kills[scenario].run_count;
  }
  for (const auto count :
       {&JobTotals::job_count, &JobTotals::unmeasured_count, &JobTotals::lower_bound_count,
        &JobTotals::capped_count, &JobTotals::breach_count, &JobTotals::accounting_count,
        &JobTotals::spared_by_grace_count}) {
    this->*count += other.*count;
  }
  std::ranges::transform(outcome_counts, other.outcome_counts, outcome_counts.begin(), std::plus());
  std::ranges::transform(verdict_counts, other.verdict_counts, verdict_counts.begin(), std::plus());
  first_end = std::min(first_end, other.first_end);
  last_end = std::max(last_end, other.last_end);
}

}  // namespace pbsmem::summary

// The columns of groups and of jobs; declared in result_table.hpp.
#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>

#include "aggregate/result_table.hpp"
#include "aggregate/suggestion.hpp"
#include "scheduler/array_range.hpp"

namespace pbsmem::summary {
namespace {

using CellGetter = std::function<CellValue(const Group&)>;

/// A column is displayed if it has a heading and `is_relevant`.
Column& add_number_column(ResultTable& table, std::string_view name, std::string_view heading,
                          CellGetter get_value, bool is_relevant = true) {
  return table.columns.emplace_back(Column{.name = std::string(name),
                                           .heading = std::string(heading),
                                           .get_value = std::move(get_value),
                                           .is_displayed = is_relevant && !heading.empty()});
}

Column& add_text_column(ResultTable& table, std::string_view name, std::string_view heading,
                        CellGetter get_value, bool is_relevant = true) {
  Column& column = add_number_column(table, name, heading, std::move(get_value), is_relevant);
  column.is_text = true;
  return column;
}

Column& add_key_column(ResultTable& table, GroupKey key, bool is_relevant = true) {
  std::string heading(get_key_name(key));
  heading[0] = static_cast<char>(heading[0] - 'a' + 'A');
  const auto get_key = [key](const Group& group) {
    return get_key_cell(group.get_dataset(), group.get_first_row(), key);
  };
  return add_text_column(table, get_key_name(key), heading, get_key, is_relevant);
}

CellValue make_owning_text_cell(std::string text) {
  return text.empty() ? CellValue() : std::move(text);
}

CellGetter make_count_getter(std::int64_t JobTotals::* count) {
  return [count](const Group& group) { return group.get_totals().*count; };
}

CellGetter make_outcome_getter(RunOutcome outcome) {
  return [outcome](const Group& group) { return group.get_totals().count_outcome(outcome); };
}

CellGetter make_peak_getter(std::optional<Bytes> Percentiles::* peak) {
  return [peak](const Group& group) { return make_cell(group.get_percentiles().*peak); };
}

template <class Type>
CellGetter make_reservation_getter(ReservationTotals JobTotals::* totals,
                                   std::optional<double> (ReservationTotals::*get_figure)() const) {
  return [=](const Group& group) {
    return make_typed_cell<Type>((group.get_totals().*totals.*get_figure)());
  };
}

CellValue get_source_cell(const Group& group) {
  const JobTotals& totals = group.get_totals();
  if (totals.accounting_count == 0) return std::string_view("pbsmem");
  return std::string_view(totals.accounting_count == totals.job_count ? "scheduler" : "both");
}

CellValue get_advice_cell(const Group& group) {
  return make_text_cell(group.get_dataset().strings[group.get_first_row().advice]);
}

void add_key_columns(ResultTable& table, const GroupKeys& keys) {
  for (const GroupKey key : keys) add_key_column(table, key).is_identity = true;
  if (keys.size() == 1) {
    table.columns.front().name = "key";
    return;
  }
  add_text_column(table, "key", "", [keys](const Group& group) {
    std::string text;
    for (const GroupKey key : keys) {
      const CellValue cell = get_key_cell(group.get_dataset(), group.get_first_row(), key);
      text.append(key == keys.front() ? "" : "/").append(get_cell_text(cell));
    }
    return text;
  });
}

void add_memory_columns(ResultTable& table, const Summary& summary) {
  using ColumnTotals = ReservationTotals;
  const auto make_hours_getter = make_reservation_getter<ResourceHours>;
  const bool shows_waste = !summary.query.what_if;
  add_number_column(table, "unmeasured", "", make_count_getter(&JobTotals::unmeasured_count));
  add_number_column(table, "lower_bound", "", make_count_getter(&JobTotals::lower_bound_count));
  add_number_column(table, "peak_rss_p50_bytes", "Median",
                    make_peak_getter(&Percentiles::peak_p50));
  add_number_column(table, "peak_rss_p95_bytes", "P95", make_peak_getter(&Percentiles::peak_p95));
  add_number_column(table, "peak_rss_max_bytes", "Max", make_peak_getter(&Percentiles::peak_max));
  add_number_column(table, "requested_gib_hours", "Requested",
                    make_hours_getter(&JobTotals::requested, &ColumnTotals::get_reserved_gib_hours),
                    shows_waste);
  add_number_column(table, "unused_gib_hours", "Unused",
                    make_hours_getter(&JobTotals::requested, &ColumnTotals::get_unused_gib_hours),
                    shows_waste);
  add_number_column(
      table, "unused_share", "Waste",
      make_reservation_getter<Fraction>(&JobTotals::requested, &ColumnTotals::get_unused_share),
      shows_waste);
  add_number_column(table, "default_jobs", "",
                    [](const Group& group) { return group.get_totals().defaulted.run_count; });
  add_number_column(
      table, "default_gib_hours", "",
      make_hours_getter(&JobTotals::defaulted, &ColumnTotals::get_reserved_gib_hours));
  add_number_column(table, "default_unused_gib_hours", "Default unused",
                    make_hours_getter(&JobTotals::defaulted, &ColumnTotals::get_unused_gib_hours),
                    shows_waste && summary.totals.defaulted.run_count > 0);
  add_number_column(table, "capped_jobs", "", make_count_getter(&JobTotals::capped_count));
  add_number_column(
      table, "cap_used_share", "Cap use",
      [](const Group& group) {
        return make_typed_cell<Fraction>(group.get_percentiles().cap_share_p50);
      },
      shows_waste && summary.totals.capped_count > 0);
}

void add_outcome_columns(ResultTable& table, const Summary& summary, bool is_by_node) {
  const JobTotals& totals = summary.totals;
  add_number_column(table, "died_of_memory", "Died",
                    make_outcome_getter(RunOutcome::died_of_memory));
  add_number_column(table, "failed", "Failed",
                    [](const Group& group) { return group.get_totals().count_failures(); });
  add_number_column(
      table, "failed_share", "Rate",
      [](const Group& group) { return Fraction{group.get_totals().get_failed_share()}; },
      is_by_node);
  add_number_column(table, "cancelled", "Cancelled", make_outcome_getter(RunOutcome::cancelled),
                    totals.count_outcome(RunOutcome::cancelled) > 0);
  add_number_column(table, "interactive", "", make_outcome_getter(RunOutcome::interactive));
  add_number_column(table, "no_epilogue", "No epilogue",
                    make_outcome_getter(RunOutcome::no_epilogue),
                    is_by_node && totals.count_outcome(RunOutcome::no_epilogue) > 0);
  add_number_column(table, "breaches", "Breaches", make_count_getter(&JobTotals::breach_count),
                    totals.breach_count > 0);
  for (std::size_t index = 0; index < kVerdictCount; ++index) {
    const std::string_view name = get_verdict_name(static_cast<Verdict>(index));
    Column& column = add_number_column(
        table, fmt::format("verdict_{}", name), "",
        [index](const Group& group) { return group.get_totals().verdict_counts[index]; });
    column.json_parent = "verdicts";
    column.json_name = name;
  }
}

void add_what_if_columns(ResultTable& table, const PolicyScenarios& scenarios) {
  for (const bool is_count : {true, false}) {
    const std::string_view name = is_count ? "would_kill" : "would_kill_core_hours";
    for (std::size_t scenario = 0; scenario < kScenarioCount; ++scenario) {
      const auto get_value = [=](const Group& group) -> CellValue {
        const KillTotals& kills = group.get_totals().kills[scenario];
        return is_count ? CellValue(kills.run_count) : ResourceHours{kills.core_time.get_hours()};
      };
      if (scenario == 0) {
        add_number_column(table, name, is_count ? "Would kill" : "Core-hours", get_value);
        continue;
      }
      const std::string size =
          format_qsub_size(scenarios.get_top_level_config(scenario).ram_per_core.value_or(0_B));
      Column& column = add_number_column(table, fmt::format("{}_at_{}", name, size),
                                         is_count ? "At " + size : "", get_value);
      column.json_parent = fmt::format("{}_at", name);
      column.json_name = size;
    }
  }
  // The configuration's own two figures are adjacent, before the alternatives.
  const auto end = table.columns.end();
  std::rotate(end - 2 * kScenarioCount + 1, end - kScenarioCount, end - kScenarioCount + 1);
}

void add_suggestion_columns(ResultTable& table, const Summary& summary, const GroupKeys& keys) {
  const bool is_by_array = std::ranges::contains(keys, GroupKey::array);
  const bool is_one_job = (is_by_array || std::ranges::contains(keys, GroupKey::name) ||
                           summary.query.filter.names.size() == 1) &&
                          !std::ranges::contains(keys, GroupKey::node);
  if (keys == GroupKeys{GroupKey::queue}) {
    add_text_column(table, "suggested_default", "Default", [&summary](const Group& group) {
      return make_cell(summary.suggester.suggest_default_pvmem(group).transform(
          [](Bytes size) { return "pvmem=" + format_qsub_size(size); }));
    });
  }
  const auto get_suggestion = [=, &summary](const Group& group) -> CellValue {
    if (!is_one_job) return {};
    const bool is_single_job = is_by_array && group.get_rows().size() == 1 &&
                               !get_array_index(group.get_first_row().get_short_job_id());
    return is_single_job ? get_advice_cell(group)
                         : make_cell(summary.suggester.suggest_request(group));
  };
  add_text_column(table, "suggested_request", "Suggested", get_suggestion,
                  is_one_job && summary.totals.accounting_count < summary.totals.job_count);
  if (is_by_array) {
    add_text_column(
        table, "died_tasks", "Died tasks",
        [](const Group& group) { return make_cell(format_memory_failure_tasks(group)); },
        summary.totals.count_outcome(RunOutcome::died_of_memory) > 0);
  }
}

void add_group_columns(ResultTable& table, const Summary& summary, const GroupKeys& keys) {
  add_key_columns(table, keys);
  add_number_column(table, "jobs", "Jobs", make_count_getter(&JobTotals::job_count));
  add_memory_columns(table, summary);
  add_outcome_columns(table, summary, std::ranges::contains(keys, GroupKey::node));
  if (summary.query.what_if) add_what_if_columns(table, *summary.query.what_if);
  if (!summary.query.accounting_paths.empty()) {
    add_number_column(table, "scheduler_jobs", "", make_count_getter(&JobTotals::accounting_count));
    add_text_column(table, "source", "Source", get_source_cell);
  }
  if (keys == GroupKeys{GroupKey::node}) {
    add_number_column(table, "suspect", "Suspect", [&summary](const Group& group) {
      return CellValue(std::ranges::contains(summary.suspect_nodes, group.get_first_row().node,
                                             &FailureOutlierNode::node));
    });
  }
  add_suggestion_columns(table, summary, keys);
}

/// `get_value` takes a run's row and its usage.
CellGetter make_usage_getter(auto get_value) {
  return [get_value](const Group& job) -> CellValue {
    return get_value(job.get_first_row(), job.get_first_usage());
  };
}

CellValue make_unused_cell(const NodeRow& run, const MemoryUsage& usage, bool is_queue_default) {
  const CompactSize unused = compute_unused_memory(run, usage);
  if (!unused || !run.walltime || usage.is_queue_default != is_queue_default) return {};
  TimeIntegral byte_time;
  byte_time.add_term(unused->count(), *run.walltime);
  return ResourceHours{convert_to_gib_hours(byte_time)};
}

CellValue get_job_name_cell(const Group& job) {
  const NodeRow& run = job.get_first_row();
  const std::string_view name = job.get_dataset().strings[run.name];
  if (!run.name_has_index) return make_text_cell(name);
  return fmt::format(FMT_COMPILE("{}-{}"), name,
                     get_array_index(run.get_short_job_id()).value_or(0));
}

void add_job_identity_columns(ResultTable& table, const Query& query) {
  add_text_column(table, "job_id", "Job", [](const Group& job) {
    return make_owning_text_cell(job.get_dataset().get_job_id(job.get_first_row()));
  }).is_identity = true;
  add_text_column(table, "run_id", "", [](const Group& job) {
    return make_owning_text_cell(job.get_dataset().get_run_id(job.get_first_row()));
  }).is_identity = true;
  add_text_column(table, "job_name", "Name", get_job_name_cell);
  add_key_column(table, GroupKey::user);
  add_key_column(table, GroupKey::queue, query.has_key(GroupKey::queue));
  for (const GroupKey key :
       {GroupKey::group, GroupKey::account, GroupKey::array, GroupKey::month}) {
    if (query.has_key(key)) add_key_column(table, key, key != GroupKey::array);
  }
  add_key_column(table, GroupKey::node);
  add_number_column(table, "node_count", "", [](const Group& job) {
    return std::int64_t{job.get_dataset().allocations[job.get_first_row().allocation].node_count};
  });
  add_number_column(table, "end_time", "", [](const Group& job) {
    return make_cell(job.get_first_row().end_time.convert_to_optional());
  });
  add_number_column(table, "walltime_s", "Walltime", [](const Group& job) {
    return make_typed_cell<Seconds>(job.get_first_row().walltime.convert_to_optional());
  });
}

void add_job_columns(ResultTable& table, const Summary& summary) {
  using UsageRef = const MemoryUsage&;
  const JobTotals& totals = summary.totals;
  const auto add_usage_column = [&](const char* name, const char* heading, bool is_relevant,
                                    auto get_value) {
    add_number_column(table, name, heading, make_usage_getter(get_value), is_relevant);
  };
  add_job_identity_columns(table, summary.query);
  add_usage_column("peak_rss_bytes", "Peak", true, [](auto&, UsageRef usage) {
    return make_cell(usage.peak.convert_to_optional());
  });
  add_usage_column("peak_is_lower_bound", "Partial", true,
                   [](auto&, UsageRef usage) { return usage.is_lower_bound; });
  add_usage_column("requested_bytes", "Requested", true, [](auto&, UsageRef usage) {
    return make_cell(usage.reserved.convert_to_optional());
  });
  add_usage_column("unused_gib_hours", "Unused", true,
                   [](auto& run, UsageRef usage) { return make_unused_cell(run, usage, false); });
  add_usage_column("default_unused_gib_hours", "Default unused", totals.defaulted.run_count > 0,
                   [](auto& run, UsageRef usage) { return make_unused_cell(run, usage, true); });
  add_usage_column("cap_used_share", "Cap use", totals.capped_count > 0, [](auto&, UsageRef usage) {
    return usage.cap_share > 0 ? CellValue(Fraction{usage.cap_share}) : CellValue();
  });
  add_usage_column("breach", "Breach", totals.breach_count > 0,
                   [](auto&, UsageRef usage) { return usage.has_breach; });
  if (summary.query.what_if) {
    add_usage_column("would_kill", "Would kill", true,
                     [](auto& run, UsageRef) { return (run.killing_scenarios & 1) != 0; });
  }
  add_number_column(table, "exit_status", "Exit", [](const Group& job) {
    return make_typed_cell<std::int64_t>(job.get_first_row().exit_status.convert_to_optional());
  });
  add_text_column(table, "verdict", "Verdict", [](const Group& job) {
    return make_cell(job.get_first_row().get_verdict().transform(get_verdict_name));
  });
  if (!summary.query.accounting_paths.empty()) {
    add_text_column(table, "source", "Source", get_source_cell);
  }
  add_text_column(table, "suggested_request", "Suggested", get_advice_cell,
                  totals.accounting_count < totals.job_count);
}

}  // namespace

CellValue get_key_cell(const Dataset& dataset, const NodeRow& row, GroupKey key) {
  if (key == GroupKey::array) {
    return make_owning_text_cell(get_array_parent_id(dataset.get_job_id(row)));
  }
  if (is_stored_key(key)) return make_text_cell(dataset.strings[get_key_id(dataset, row, key)]);
  if (!row.end_time) return {};
  const std::string date = format_date(*row.end_time);
  return date.substr(0, date.rfind('-'));
}

ResultTable make_result_table(const Summary& summary, const Grouping& groups) {
  ResultTable table{.groups = &groups};
  groups.get_keys().empty() ? add_job_columns(table, summary)
                            : add_group_columns(table, summary, groups.get_keys());
  return table;
}

}  // namespace pbsmem::summary

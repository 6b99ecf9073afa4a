#include "aggregate/footer_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/text.hpp"

namespace pbsmem::summary {
namespace {

/// By the name of the column that each line explains.
constexpr auto kLegendLines = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"peak_rss_p50_bytes", "Median, P95 and Max are peak memory."},
    {"requested_gib_hours",
     "Requested and Unused are GiB-hours of memory booked with mem or pmem."},
    {"requested_bytes", "Requested is what mem or pmem booked; Unused is in GiB-hours."},
    {"peak_is_lower_bound",
     "Partial means that some memory went unseen, so the peak is a lower bound."},
    {"default_unused_gib_hours",
     "Default unused is GiB-hours that a queue's default booked, not the user."},
    {"cap_used_share", "Cap use is virtual size against vmem or pvmem; in a group, the median."},
    {"died_of_memory", "Died is for lack of memory; Failed adds other errors, but not qdel."},
    {"breaches", "Breaches are jobs that the policy found over their allowance."},
    {"would_kill_core_hours",
     "Core-hours are those of the killed jobs; At SIZE counts kills at that ram_per_core."},
    {"suggested_default", "Default is enough for 95% of jobs, and needs 20 measured jobs."},
    {"died_tasks", "Died tasks is the qsub option that submits those tasks again."},
});

std::string format_scope(const Summary& summary) {
  const JobFilter& filter = summary.query.filter;
  std::string text = format_count(summary.totals.job_count, "job");
  const auto append_filter = [&text](std::string_view phrase, const auto& values) {
    if (!values.empty()) text += fmt::format(" {} {}", phrase, fmt::join(values, " or "));
  };
  std::vector<std::string_view> verdicts(filter.verdicts.size());
  std::ranges::transform(filter.verdicts, verdicts.begin(), get_verdict_name);
  append_filter("named", filter.names);
  append_filter("of user", filter.users);
  append_filter("of group", filter.groups);
  append_filter("of account", filter.accounts);
  append_filter("in queue", filter.queues);
  append_filter("on node", filter.nodes);
  append_filter("with verdict", verdicts);
  if (summary.totals.has_end_time()) {
    const std::string first = format_date(summary.totals.first_end);
    const std::string last = format_date(summary.totals.last_end);
    text += first == last ? " ended on " + first : fmt::format(" ended from {} to {}", first, last);
  }
  return fmt::format("{}: {} failed, {} {}for lack of memory.", text,
                     format_integer(summary.totals.count_failures()),
                     format_integer(summary.totals.count_outcome(RunOutcome::died_of_memory)),
                     summary.totals.accounting_count > 0 ? "known to be " : "");
}

void append_other_outcomes(const JobTotals& totals, std::vector<std::string>& lines) {
  std::vector<std::string> phrases;
  for (const auto& [outcome, phrase] : {std::pair(RunOutcome::cancelled, "cancelled"),
                                        std::pair(RunOutcome::interactive, "interactive"),
                                        std::pair(RunOutcome::no_epilogue, "with no epilogue")}) {
    const std::int64_t count = totals.count_outcome(outcome);
    if (count > 0) phrases.push_back(fmt::format("{} {}", format_integer(count), phrase));
  }
  if (phrases.empty()) return;
  lines.push_back(fmt::format("Not counted as failed: {}.", fmt::join(phrases, ", ")));
}

void append_unused_memory(const ReservationTotals& totals, std::string_view origin,
                          std::vector<std::string>& lines) {
  const std::optional<double> share = totals.get_unused_share();
  if (!share) return;
  lines.push_back(fmt::format("Of {} GiB-hours {}, {} ({}) were unused even at the peak.",
                              format_cell(ResourceHours{convert_to_gib_hours(totals.reserved)}),
                              origin,
                              format_cell(ResourceHours{convert_to_gib_hours(totals.unused)}),
                              format_cell(Fraction{*share})));
}

void append_exclusions(const JobTotals& totals, std::vector<std::string>& lines) {
  const auto append_count = [&](std::string_view figure, std::int64_t count,
                                std::string_view cause) {
    if (count == 0) return;
    lines.push_back(
        fmt::format("Left out of {}: {} {}.", figure, format_count(count, "job"), cause));
  };
  append_count("peaks and GiB-hours", totals.unmeasured_count, "not measured");
  append_count("GiB-hours", totals.lower_bound_count, "measured only in part");
  append_count("GiB-hours",
               totals.job_count - totals.unmeasured_count - totals.lower_bound_count -
                   totals.requested.run_count - totals.defaulted.run_count,
               "with neither mem nor pmem, or with no run time");
  append_count("verdicts", totals.count_outcome(RunOutcome::unknown),
               "with no line from the first node");
}

std::string format_kill_totals(const KillTotals& kills) {
  return fmt::format("{} ({} core-hours)", format_count(kills.run_count, "job"),
                     format_cell(ResourceHours{kills.core_time.get_hours()}));
}

}  // namespace

std::vector<std::string> format_legend(const ResultTable& table) {
  std::vector<std::string> lines;
  for (const Column& column : table.columns) {
    if (!column.is_displayed) continue;
    for (const auto& [name, line] : kLegendLines) {
      if (name == column.name) lines.emplace_back(line);
    }
    if (column.name == "suggested_request" && !table.groups->get_keys().empty()) {
      lines.emplace_back(
          "Suggested fits each finished job of its row; one that died may need more.");
    }
  }
  return lines;
}

std::vector<std::string> format_findings(const Summary& summary) {
  const JobTotals& totals = summary.totals;
  if (summary.dataset->entry_count == 0) {
    return {summary.query.paths.empty() && !summary.query.accounting_paths.empty()
                ? "No jobs: found no accounting record of a finished job."
                : "No jobs: found no ledger line (*.jsonl) and no record (pbsmem-*.json). "
                  "For accounting logs, use --accounting."};
  }
  if (totals.job_count == 0) return {"No jobs: none of those read matches the filters."};

  std::vector<std::string> lines{format_scope(summary)};
  if (totals.accounting_count > 0) {
    lines.push_back(
        fmt::format("The figures of {} are the scheduler's own, from its accounting log.",
                    format_count(totals.accounting_count, "job")));
    lines.emplace_back(
        "Those miss short peaks, may count shared pages twice, and do not show queue "
        "defaults or refused allocations.");
  }
  if (totals.accounting_count > 0 && totals.count_outcome(RunOutcome::failed) > 0) {
    lines.emplace_back(
        "A log shows only the scheduler's own kills; other failures may be memory too.");
  }
  append_other_outcomes(totals, lines);
  append_unused_memory(totals.requested, "requested", lines);
  append_unused_memory(totals.defaulted, "booked by queue defaults", lines);
  for (const auto& [node, name, counts, peer_counts] : summary.suspect_nodes) {
    lines.push_back(fmt::format("Suspect node {}: {} of its {} failed, against {} on its peers.",
                                format_cell(make_text_cell(name)),
                                format_cell(Fraction{counts.failed / counts.total}),
                                format_count(static_cast<std::int64_t>(counts.total), "job"),
                                format_cell(Fraction{peer_counts.failed / peer_counts.total})));
  }
  append_exclusions(totals, lines);
  return lines;
}

std::vector<std::string> format_what_if_findings(const Summary& summary,
                                                 const PolicyScenarios& scenarios) {
  const JobTotals& totals = summary.totals;
  const Config config = scenarios.get_top_level_config(0);
  std::vector<std::string> lines{
      fmt::format("{} would have killed up to {}.", scenarios.get_name(),
                  format_kill_totals(totals.kills[0])),
      fmt::format("A job whose peak was shorter than the grace ({:g} s) would have been spared, "
                  "which the ledger cannot tell.",
                  Seconds(config.policy_grace).count())};
  if (config.policy != PolicyMode::kill) {
    lines.emplace(lines.begin(),
                  "Outside its sections the file kills nothing, since policy is not kill.");
  } else if (!config.ram_per_core) {
    lines.emplace_back("The file sets no ram_per_core at its top level, and auto never kills.");
  }
  if (totals.spared_by_grace_count > 0) {
    lines.push_back(
        fmt::format("Not counted: {} over the allowance that ran for less than the grace.",
                    format_count(totals.spared_by_grace_count, "job")));
  }
  const std::int64_t uncertain_count = totals.unmeasured_count + totals.lower_bound_count;
  if (uncertain_count > 0) {
    lines.push_back(fmt::format("{} not fully measured may have been killed as well.",
                                format_count(uncertain_count, "job")));
  }
  if (totals.count_outcome(RunOutcome::died_of_memory) > 0) {
    lines.emplace_back("A job that died of memory is judged by the peak that it reached.");
  }
  return lines;
}

Table make_scenario_table(const Summary& summary, const PolicyScenarios& scenarios) {
  const auto get_ram_per_core = [&](std::size_t scenario) {
    return scenarios.get_top_level_config(scenario).ram_per_core;
  };
  std::array<std::size_t, kScenarioCount> order{};
  std::ranges::iota(order, 0);
  std::ranges::sort(order, {}, get_ram_per_core);
  Table table{
      {{"ram_per_core", false}, {"Would kill", true}, {"Of jobs", true}, {"Core-hours", true}}};
  for (const std::size_t scenario : order) {
    const KillTotals& kills = summary.totals.kills[scenario];
    const double share =
        static_cast<double>(kills.run_count) / static_cast<double>(summary.totals.job_count);
    table.rows.push_back(
        {fmt::format("{}{}",
                     get_ram_per_core(scenario).transform(format_qsub_size).value_or("auto"),
                     scenario == 0 ? " (as configured)" : ""),
         format_integer(kills.run_count), fmt::format("{:.1f}%", share * 100),
         format_cell(ResourceHours{kills.core_time.get_hours()})});
  }
  return table;
}

std::vector<std::string> format_input_warnings(const Dataset& dataset) {
  constexpr std::int64_t kMaxListedFiles = 20;
  std::vector<std::string> lines;
  std::int64_t line_count = 0;
  std::int64_t file_count = 0;
  for (const SkippedLines& skipped : dataset.skipped_lines) {
    line_count += skipped.count;
    if (++file_count > kMaxListedFiles) continue;
    for (const auto& [line_number, message] : skipped.first_errors) {
      lines.push_back(fmt::format("{}:{}: skipped: {}", skipped.file, line_number, message));
    }
    if (const auto unlisted = skipped.count - std::ssize(skipped.first_errors); unlisted > 0) {
      lines.push_back(fmt::format("{}: skipped {} more", skipped.file, unlisted));
    }
  }
  if (line_count > 0) {
    lines.push_back(fmt::format("skipped {} in {}", format_count(line_count, "line"),
                                format_count(file_count, "file")));
  }

  const std::vector<std::string>& errors = dataset.read_errors;
  lines.insert(lines.end(), errors.begin(),
               errors.begin() + std::min<std::int64_t>(std::ssize(errors), kMaxListedFiles));
  if (!errors.empty())
    lines.push_back("could not read " + format_count(std::ssize(errors), "path"));
  return lines;
}

}  // namespace pbsmem::summary

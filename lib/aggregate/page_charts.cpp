#include "aggregate/page_charts.hpp"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "aggregate/parallel.hpp"
#include "aggregate/value.hpp"
#include "base/text.hpp"
#include "render/page.hpp"

namespace pbsmem::summary {
namespace {

using std::chrono::days;
using std::chrono::sys_days;

constexpr int kAxisStepCount = 4;
constexpr int kMaxTickCount = 7;

/// A value for each column of a chart. Later series are drawn over earlier ones.
struct ColumnSeries {
  std::string label;
  Color color;
  std::vector<double> values;
};

/// The least round number of which kAxisStepCount reach `maximum`.
double choose_axis_step(double maximum, double min_step) {
  for (double decade = min_step;; decade *= 10) {
    for (const double factor : {1, 2, 3, 4, 5, 6, 8}) {
      if (decade * factor * kAxisStepCount >= maximum) return decade * factor;
    }
  }
}

Plot make_column_plot(std::string description, double min_step,
                      const std::vector<ColumnSeries>& all_series) {
  constexpr double kGap = 0.08;
  double maximum = 0;
  for (const ColumnSeries& series : all_series) {
    maximum = std::max(maximum, std::ranges::max(series.values));
  }
  const double step = choose_axis_step(maximum, min_step);
  Plot plot{.description = std::move(description)};
  for (int index = 0; index <= kAxisStepCount; ++index) {
    plot.y_labels.push_back(step < 1 || step > 1e12 ? fmt::format("{:g}", step * index)
                                                    : format_integer(std::llround(step * index)));
  }
  for (const auto& [label, color, values] : all_series) {
    auto& points = plot.series.emplace_back(label, color, Plot::SeriesShape::columns).points;
    const auto count = static_cast<double>(values.size());
    for (double index = 0; const double value : values) {
      const double left = (index + kGap) / count;
      const double right = (++index - kGap) / count;
      const double height = value / (step * kAxisStepCount);
      points.insert(points.end(), {{left, 0}, {left, height}, {right, height}, {right, 0}});
    }
  }
  return plot;
}

std::string format_day(sys_days day, std::string_view format) {
  return fmt::format(fmt::runtime(format), fmt::gmtime(WallTime(day).time_since_epoch().count()));
}

/// Ticks on days, Mondays or the first of a month, whichever gives at most kMaxTickCount.
std::vector<Plot::AxisTick> make_date_ticks(sys_days start, sys_days end) {
  using std::chrono::months;
  const days span = end - start;
  std::vector<Plot::AxisTick> ticks;
  const auto append_tick = [&](sys_days day, std::string_view format) {
    const double x = Seconds(day - start) / span;
    // A label at the right edge would overflow the chart.
    if (x >= 0 && x < 0.96) ticks.push_back({x, format_day(day, format)});
  };
  if (span <= days(14 * kMaxTickCount)) {
    const bool is_daily = span <= days(2 * kMaxTickCount);
    const days unit(is_daily ? 1 : 7);
    const days step = span <= unit * kMaxTickCount ? unit : unit * 2;
    sys_days day = is_daily ? start : start + (std::chrono::Monday - std::chrono::weekday(start));
    for (; day < end; day += step) append_tick(day, "{:%d %b}");
    return ticks;
  }
  const auto min_months = static_cast<int>(span / days(31 * kMaxTickCount)) + 1;
  const months step(min_months <= 4 ? min_months : (min_months + 11) / 12 * 12);
  for (auto date = std::chrono::year_month_day(start).year() / 1 / 1; sys_days(date) < end;
       date += step) {
    append_tick(date, "{:%b %Y}");
  }
  return ticks;
}

struct RankedBar {
  std::string_view label;
  double length = 0;
  std::string text;
  bool is_highlighted = false;
};

/// Highlighted bars first, then the longest.
std::string render_bar_chart(std::string_view title, std::string_view description,
                             std::string_view color, std::vector<RankedBar> bars) {
  constexpr std::size_t kMaxBarCount = 10;
  std::erase_if(bars, [](const RankedBar& bar) { return bar.length <= 0; });
  if (bars.empty()) return render_page_section(title, "None.", "");
  std::ranges::sort(bars, {}, [](const RankedBar& bar) {
    return std::tuple(!bar.is_highlighted, -bar.length, bar.label);
  });
  bars.resize(std::min(bars.size(), kMaxBarCount));
  const double max_length = std::ranges::max_element(bars, {}, &RankedBar::length)->length;
  std::string html;
  for (const RankedBar& bar : bars) {
    html += fmt::format("{}<dd style=\"--color:var(--{});--length:{:.1f}%\">{}</dd>\n",
                        render_html_element("dt", format_cell(make_text_cell(bar.label))),
                        bar.is_highlighted ? "red" : color, 100 * bar.length / max_length,
                        escape_html(bar.text));
  }
  return render_page_section(title, description, fmt::format("<dl class=\"bars\">{}</dl>", html));
}

/// The most frequent value of `ratio` among the runs' first nodes.
std::optional<Bytes> find_most_common_memory_per_core(const Summary& summary,
                                                      std::optional<Bytes> Allocation::* ratio) {
  std::map<Bytes, std::int64_t> counts;
  for (const NodeRow* run : summary.runs) {
    const Bytes size = (summary.dataset->allocations[run->allocation].*ratio).value_or(0_B);
    if (size > 0_B) ++counts[size];
  }
  if (counts.empty()) return std::nullopt;
  return std::ranges::max_element(counts, {}, [](auto& entry) { return entry.second; })->first;
}

/// What the run could not drop, per core, on its fullest node: the figure that the policy limits.
std::optional<Bytes> compute_memory_per_core(const Dataset& dataset, const NodeRow& run) {
  std::optional<Bytes> maximum;
  for (const NodeRow* node = &run; node != nullptr; node = node->next_node) {
    const int cores = dataset.allocations[node->allocation].node_cores.value_or(0);
    if (!node->peak || cores <= 0) continue;
    maximum = std::max(maximum.value_or(0_B), node->unreclaimable_peak / cores);
  }
  return maximum;
}

}  // namespace

std::string render_page_section(std::string_view title, std::string_view description,
                                std::string_view body) {
  return fmt::format("<section>{}{}\n{}</section>\n", render_html_element("h2", title),
                     render_html_element("p", description, "muted"), body);
}

std::string render_time_charts(const Summary& summary) {
  constexpr int kMaxColumnCount = 92;
  if (!summary.totals.has_end_time()) return {};
  sys_days start = std::chrono::floor<days>(summary.totals.first_end);
  const days span = std::chrono::floor<days>(summary.totals.last_end) - start;
  const days interval(
      span.count() < kMaxColumnCount ? 1 : 7 * (span.count() / 7 / kMaxColumnCount + 1));
  if (interval > days(1)) start -= std::chrono::weekday(start) - std::chrono::Monday;

  std::vector<JobTotals> columns((summary.totals.last_end - start) / interval + 1);
  for (const NodeRow* run : summary.runs) {
    if (!run->end_time) continue;
    columns[(*run->end_time - start) / interval].add_run(
        *run, compute_usage(*summary.dataset, *run, RowScope::run));
  }
  const auto render_chart = [&](std::string_view title, std::string_view subject, double min_step,
                                std::vector<ColumnSeries> series, auto get_values) {
    std::vector<std::string> tooltips;
    for (sys_days day = start; const JobTotals& totals : columns) {
      const auto [whole, subset] = get_values(totals);
      series[0].values.push_back(get_cell_number(whole).value_or(0));
      series[1].values.push_back(get_cell_number(subset).value_or(0));
      tooltips.push_back(fmt::format("{}: {} {}; {} {}", format_date(day), series[0].label,
                                     format_cell(whole), series[1].label, format_cell(subset)));
      day += interval;
    }
    const std::string unit = interval == days(1)   ? "day"
                             : interval == days(7) ? "week"
                                                   : format_count(interval.count() / 7, "week");
    Plot plot =
        make_column_plot(fmt::format("{} in each {} (UTC).", subject, unit), min_step, series);
    plot.x_ticks = make_date_ticks(start, start + interval * std::ssize(columns));
    plot.tooltips = std::move(tooltips);
    return render_page_section(title, plot.description, render_html_plot(plot));
  };
  const auto get_memory = [](const JobTotals& totals) {
    const double reserved = convert_to_gib_hours(totals.requested.reserved);
    return std::pair(ResourceHours{reserved},
                     ResourceHours{reserved - convert_to_gib_hours(totals.requested.unused)});
  };
  const auto get_failures = [](const JobTotals& totals) {
    return std::pair(totals.count_failures(), totals.count_outcome(RunOutcome::died_of_memory));
  };
  return render_chart("Requested against used", "GiB-hours of the jobs that ended", 0.01,
                      {{"Requested", Color::amber}, {"Used at the peak", Color::blue}},
                      get_memory) +
         render_chart("Failures over time", "Jobs that failed", 1,
                      {{"Any cause", Color::grey}, {"Lack of memory", Color::red}}, get_failures);
}

std::string render_memory_histogram(const Summary& summary, std::optional<Bytes> ram_per_core) {
  // Two bins for each doubling, with an edge at the line. The outer bins are open-ended.
  constexpr int kBinsBelowLine = 14;
  constexpr int kBinCount = 22;
  if (!ram_per_core)
    ram_per_core = find_most_common_memory_per_core(summary, &Allocation::site_ram_per_core);
  const std::string_view line_name =
      ram_per_core ? "the site's ram_per_core" : "the nodes' RAM per core";
  if (!ram_per_core)
    ram_per_core = find_most_common_memory_per_core(summary, &Allocation::node_ram_per_core);
  const Bytes line = std::max(ram_per_core.value_or(4_GiB), 1_B);
  const auto get_position = [line](Bytes size) {
    return 2 * std::log2(std::max(size, 1_B) / line) + kBinsBelowLine;
  };
  const auto format_edge = [line](int bin) {
    return format_bytes(multiply_bytes_saturating(line, std::exp2((bin - kBinsBelowLine) / 2.0)));
  };

  std::vector<double> counts(kBinCount);
  for (const NodeRow* run : summary.runs) {
    const std::optional<Bytes> size = compute_memory_per_core(*summary.dataset, *run);
    if (size)
      ++counts[std::clamp(static_cast<int>(std::ceil(get_position(*size))) - 1, 0, kBinCount - 1)];
  }
  const double total = std::reduce(counts.begin(), counts.end());
  const double over_count = std::reduce(counts.begin() + kBinsBelowLine, counts.end());
  if (total == 0) return {};

  std::vector<ColumnSeries> series{{"Jobs", Color::blue, counts}};
  std::string description = "Peak per core, without mapped files.";
  if (ram_per_core) {
    series.push_back({"Over the line", Color::red, counts});
    std::fill(series[0].values.begin() + kBinsBelowLine, series[0].values.end(), 0);
    std::fill_n(series[1].values.begin(), kBinsBelowLine, 0);
    description +=
        fmt::format(" Over the line: {} ({:.1f}%).", format_count(std::llround(over_count), "job"),
                    100 * over_count / total);
  }
  Plot plot = make_column_plot(description, 1, series);
  if (ram_per_core) {
    constexpr double kLineX = 1.0 * kBinsBelowLine / kBinCount;
    plot.series.push_back({fmt::format("{}, {}", format_bytes(line), line_name),
                           Color::violet,
                           Plot::SeriesShape::dashed,
                           {{kLineX, 0}, {kLineX, 1}}});
  }
  for (int bin = 0; bin < kBinCount; ++bin) {
    if (bin % 4 == kBinsBelowLine % 4)
      plot.x_ticks.push_back({1.0 * bin / kBinCount, format_edge(bin)});
    plot.tooltips.push_back(fmt::format("{} to {}: {}", bin == 0 ? "0" : format_edge(bin),
                                        bin + 1 == kBinCount ? "any size" : format_edge(bin + 1),
                                        format_count(std::llround(counts[bin]), "job")));
  }
  return render_page_section("Memory per core", description, render_html_plot(plot));
}

std::string render_rankings(const Summary& summary, const Grouping& users, const Grouping& nodes) {
  const auto& strings = summary.dataset->strings;
  std::vector<RankedBar> waste(users.count_groups());
  std::vector<RankedBar> deaths(users.count_groups());
  run_tasks_in_parallel(users.count_groups(), [&](std::size_t index) {
    const Group group = users.get_group(index);
    const JobTotals& totals = group.get_totals();
    const std::string_view user(
        strings[get_key_id(*summary.dataset, group.get_first_row(), GroupKey::user)]);
    const double unused = convert_to_gib_hours(totals.requested.unused);
    const std::int64_t death_count = totals.count_outcome(RunOutcome::died_of_memory);
    waste[index] = {
        user, unused,
        fmt::format("{} ({} of the request)", format_cell(ResourceHours{unused}),
                    format_cell(Fraction{totals.requested.get_unused_share().value_or(0)}))};
    deaths[index] = {user, static_cast<double>(death_count),
                     fmt::format("{} of {}", format_integer(death_count),
                                 format_count(totals.job_count, "job"))};
  });
  std::vector<RankedBar> failures(nodes.count_groups());
  run_tasks_in_parallel(nodes.count_groups(), [&](std::size_t index) {
    const Group group = nodes.get_group(index);
    const JobTotals& totals = group.get_totals();
    const StringId node = group.get_first_row().node;
    const bool is_suspect =
        std::ranges::contains(summary.suspect_nodes, node, &FailureOutlierNode::node);
    failures[index] = {
        strings[node], totals.get_failed_share(),
        fmt::format("{} of {}{}", format_cell(Fraction{totals.get_failed_share()}),
                    format_count(totals.job_count, "job"), is_suspect ? ": suspect" : ""),
        is_suspect};
  });
  return render_bar_chart("Waste by user", "GiB-hours requested and unused even at the peak.",
                          "amber", std::move(waste)) +
         render_bar_chart("Out of memory by user", "Jobs that died for lack of memory.", "violet",
                          std::move(deaths)) +
         render_bar_chart("Failures by node", "The share of jobs that failed.", "grey",
                          std::move(failures));
}

}  // namespace pbsmem::summary

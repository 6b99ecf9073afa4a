// The page for a monthly review; declared in write.hpp.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unordered_map>

#include "aggregate/comparison.hpp"
#include "aggregate/footer_text.hpp"
#include "aggregate/page_assets.hpp"
#include "aggregate/page_charts.hpp"
#include "aggregate/parallel.hpp"
#include "aggregate/write.hpp"
#include "base/text.hpp"

namespace pbsmem::summary {
namespace {

constexpr std::size_t kMaxNamesPerUser = 20;
constexpr std::string_view kChangeColumn = "unused_change";
constexpr std::array kComparedKeys{GroupKey::user, GroupKey::group, GroupKey::account,
                                   GroupKey::queue};

struct SummaryMetric {
  std::string_view label;
  CellValue value;
};

std::vector<SummaryMetric> list_summary_metrics(const JobTotals& totals) {
  const ReservationTotals& requested = totals.requested;
  return {
      {"Jobs", totals.job_count},
      {"GiB-hours requested", make_typed_cell<ResourceHours>(requested.get_reserved_gib_hours())},
      {"GiB-hours unused", make_typed_cell<ResourceHours>(requested.get_unused_gib_hours())},
      {"Waste", make_typed_cell<Fraction>(requested.get_unused_share())},
      {"Died of memory", totals.count_outcome(RunOutcome::died_of_memory)},
      {"Failed", totals.count_failures()}};
}

std::string render_metric_tiles(const JobTotals& totals) {
  std::string html;
  for (const auto& [label, value] : list_summary_metrics(totals)) {
    html += fmt::format("<div>{}{}</div>", render_html_element("b", format_cell(value)), label);
  }
  return fmt::format("<div class=\"layout tiles\">{}</div>\n", html);
}

/// Relative, or for a share in percentage points.
std::string format_change(const CellValue& previous_value, const CellValue& current_value) {
  const std::optional<double> previous = get_cell_number(previous_value);
  const std::optional<double> current = get_cell_number(current_value);
  if (!previous || !current) return "-";
  if (std::holds_alternative<Fraction>(current_value)) {
    return fmt::format("{:+.1f} points", (*current - *previous) * 100);
  }
  return *previous > 0 ? fmt::format("{:+.1f}%", (*current / *previous - 1) * 100) : "-";
}

std::string render_comparison(const PeriodComparison& comparison) {
  constexpr std::string_view kTitle = "Change from the period before";
  const auto [previous_start, start, end] = comparison.periods;
  const std::string previous_dates =
      fmt::format("{} to {}", format_date(previous_start), format_date(start - 1s));
  if (comparison.previous.job_count == 0) {
    return render_page_section(kTitle, fmt::format("No job ended from {}.", previous_dates), "");
  }
  std::string description = fmt::format("{} to {}, against {}.", format_date(start),
                                        format_date(end - 1s), previous_dates);
  if (comparison.input_start) {
    description += fmt::format(" The input begins on {}, so the period before is incomplete.",
                               format_date(*comparison.input_start));
  }
  Table table{{{"", false}, {"Before", true}, {"Now", true}, {"Change", true}}};
  const std::vector<SummaryMetric> previous = list_summary_metrics(comparison.previous);
  for (auto before = previous.begin(); const auto& now : list_summary_metrics(comparison.current)) {
    table.rows.push_back({std::string(now.label), format_cell(before->value),
                          format_cell(now.value), format_change(before->value, now.value)});
    ++before;
  }
  return render_page_section(kTitle, description, render_html_table(table));
}

/// Adds the relative change of each group's unused memory. `table` has one key, a stored string.
void add_change_column(ResultTable& table, const Dataset& dataset, RowRange previous_runs) {
  const GroupKey key = table.groups->get_keys().front();
  std::unordered_map<StringId, double> previous_unused;
  const Grouping previous_groups(dataset, previous_runs, {key});
  for (std::size_t index = 0; index < previous_groups.count_groups(); ++index) {
    const Group group = previous_groups.get_group(index);
    previous_unused[get_key_id(group.get_dataset(), group.get_first_row(), key)] =
        group.get_totals().requested.get_unused_gib_hours().value_or(0);
  }
  const auto get_change = [key, previous_unused](const Group& group) -> CellValue {
    const auto previous =
        previous_unused.find(get_key_id(group.get_dataset(), group.get_first_row(), key));
    const std::optional<double> unused = group.get_totals().requested.get_unused_gib_hours();
    if (!unused || previous == previous_unused.end() || previous->second <= 0) return {};
    return Fraction{*unused / previous->second - 1};
  };
  const auto position = std::ranges::find(table.columns, "unused_share", &Column::name);
  table.columns.insert(position, {.name = std::string(kChangeColumn),
                                  .heading = "Change",
                                  .get_value = get_change,
                                  .is_displayed = true});
}

enum class RowKind { plain, expandable, nested };

/// `columns` are the displayed ones; a null one gives an empty cell.
std::string render_table_row(const std::vector<const Column*>& columns, const Group& group,
                             RowKind kind) {
  std::string html = kind == RowKind::nested ? "<tr class=\"sub\">" : "<tr>";
  for (const Column* const& column : columns) {
    const CellValue value = column != nullptr ? column->get_value(group) : std::string_view();
    std::string text = escape_html(format_cell(value));
    const std::optional<double> number = get_cell_number(value);
    if (number > 0 && column->name == kChangeColumn) text.insert(0, "+");
    if (kind == RowKind::expandable && &column == &columns.front()) {
      text = fmt::format("<details><summary>{}</summary></details>", text);
    }
    // HTML lets the next cell close this one, which saves a fifth of a large page.
    if (column != nullptr && column->is_text) {
      html += "<td class=\"t\">";
    } else {
      html += number && kind != RowKind::nested ? fmt::format("<td data-value=\"{}\">", *number)
                                                : "<td>";
    }
    html += text;
  }
  return html + "</tr>\n";
}

/// One user's jobs by name, under the same columns.
std::string render_name_rows(const Summary& summary, const Group& user,
                             const std::vector<const Column*>& user_columns,
                             std::string_view sort_column) {
  const Grouping names(*summary.dataset, user.get_rows(), {GroupKey::name});
  ResultTable table = make_result_table(summary, names);
  sort_rows(table, sort_column, kMaxNamesPerUser);
  std::vector<const Column*> columns;
  columns.reserve(user_columns.size());
  for (const Column* column : user_columns) {
    columns.push_back(column->name == kChangeColumn ? nullptr : &find_column(table, column->name));
  }
  std::string html;
  for (std::size_t position = 0; position < table.rows.size(); ++position) {
    html += render_table_row(columns, table.get_row(position), RowKind::nested);
  }
  if (table.omitted_count == 0) return html;
  return fmt::format("{}<tr class=\"sub\"><td class=\"t\" colspan=\"{}\">and {}</tr>\n", html,
                     columns.size(), format_count(table.omitted_count, "more name"));
}

std::string get_view_title(const GroupKeys& keys) {
  std::vector<std::string_view> names(keys.size());
  std::ranges::transform(keys, names.begin(), get_key_name);
  return keys.empty() ? "Jobs" : fmt::format("By {}", fmt::join(names, " and "));
}

class ViewRenderer {
 public:
  ViewRenderer(const Summary& summary, const PageOptions& options, RowRange previous_runs)
      : summary_(summary), options_(options), previous_runs_(previous_runs) {}

  /// Appends a sortable table of `groups`.
  void append_view(const Grouping& groups) {
    const GroupKeys& keys = groups.get_keys();
    ResultTable table = make_result_table(summary_, groups);
    const std::string sort_column(&groups == &summary_.groups
                                      ? find_column(table, options_.sort_column).name
                                      : get_default_sort_column(summary_.query));
    sort_rows(table, sort_column, options_.row_limit);
    std::vector<std::string> legend = format_legend(table);
    if (keys.size() == 1 && std::ranges::contains(kComparedKeys, keys[0]) &&
        !previous_runs_.empty() && !summary_.query.what_if) {
      add_change_column(table, *summary_.dataset, previous_runs_);
      legend.emplace_back("Change is that of Unused, from the period before.");
    }
    if (keys == GroupKeys{GroupKey::user}) {
      table.columns.back().is_displayed = true;
      legend.emplace_back("Open a user to see their jobs by name, with a suggested request.");
    }
    const std::string title = get_view_title(keys);
    links_ += fmt::format(R"(<a href="#view{}">{}</a>)", ++view_count_, title);
    sections_ += fmt::format("<div id=\"view{}\">{}</div>", view_count_,
                             render_page_section(title, fmt::to_string(fmt::join(legend, " ")),
                                                 render_data_table(table, sort_column)));
  }

  const std::string& get_links() const { return links_; }
  const std::string& get_sections() const { return sections_; }

 private:
  std::string render_data_table(const ResultTable& table, std::string_view sort_column) const {
    std::vector<const Column*> columns;
    std::string header;
    for (const Column& column : table.columns) {
      if (!column.is_displayed) continue;
      columns.push_back(&column);
      const std::string_view order = column.is_text ? "ascending" : "descending";
      header +=
          fmt::format("<th{}{}>{}</th>", column.is_text ? " class=\"t\"" : "",
                      column.name == sort_column ? fmt::format(" aria-sort=\"{}\"", order) : "",
                      escape_html(column.heading));
    }
    const bool is_expandable = table.groups->get_keys() == GroupKeys{GroupKey::user};
    std::vector<std::string> bodies(table.rows.size());
    run_tasks_in_parallel(bodies.size(), [&](std::size_t position) {
      const Group group = table.get_row(position);
      bodies[position] = fmt::format(
          "<tbody>{}{}</tbody>",
          render_table_row(columns, group, is_expandable ? RowKind::expandable : RowKind::plain),
          is_expandable ? render_name_rows(summary_, group, columns, sort_column) : "");
    });
    const std::string remainder = fmt::format("and {} more", format_integer(table.omitted_count));
    return fmt::format("<div class=\"data\"><table><thead><tr>{}</tr></thead>\n{}</table></div>{}",
                       header, fmt::join(bodies, ""),
                       table.omitted_count > 0 ? render_html_element("p", remainder, "muted") : "");
  }

  const Summary& summary_;
  const PageOptions& options_;
  RowRange previous_runs_;
  std::string links_;
  std::string sections_;
  int view_count_ = 0;
};

std::string render_findings(const Summary& summary) {
  std::string html;
  for (const std::string& line : format_findings(summary)) {
    html += render_html_element("p", line, html.empty() ? "lead" : "");
  }
  return render_html_panel(summary.suspect_nodes.empty() ? Color::blue : Color::red, html);
}

std::string render_what_if(const Summary& summary) {
  const auto& scenarios = summary.query.what_if;
  if (!scenarios) return {};
  return render_page_section(
      "What the policy would have killed",
      fmt::to_string(fmt::join(format_what_if_findings(summary, *scenarios), " ")),
      render_html_table(make_scenario_table(summary, *scenarios)));
}

std::string render_page_body(Summary& summary, const PageOptions& options) {
  const auto comparison = compare_with_previous_period(summary);
  // Otherwise the tables cover more than the compared period.
  const bool has_change_column = comparison && summary.query.period.since;
  ViewRenderer views(summary, options, has_change_column ? comparison->previous_runs : RowRange());
  std::string rankings;
  std::vector<GroupKeys> standard_views{
      {GroupKey::user}, {GroupKey::queue}, {GroupKey::account}, {GroupKey::node}};
  const auto get_grouping = [&](const GroupKeys& keys, std::optional<Grouping>& storage) -> auto& {
    return keys == summary.groups.get_keys()
               ? summary.groups
               : storage.emplace(*summary.dataset, summary.runs, keys);
  };
  {
    std::optional<Grouping> users;
    std::optional<Grouping> nodes;
    const Grouping& node_groups = get_grouping({GroupKey::node}, nodes);
    summary.suspect_nodes = find_failure_outlier_nodes(node_groups);
    rankings = render_rankings(summary, get_grouping({GroupKey::user}, users), node_groups);
  }
  if (!std::ranges::contains(standard_views, summary.groups.get_keys())) {
    views.append_view(summary.groups);
  }
  for (const GroupKeys& keys : standard_views) {
    std::optional<Grouping> storage;
    views.append_view(get_grouping(keys, storage));
  }
  return fmt::format(
      "<nav>{}</nav>\n{}{}<div class=\"layout charts\">{}{}{}{}</div>\n"
      "<div class=\"layout rankings\">{}</div>\n{}",
      views.get_links(), render_metric_tiles(summary.totals), render_findings(summary),
      render_time_charts(summary), render_memory_histogram(summary, options.ram_per_core),
      comparison ? render_comparison(*comparison) : "", render_what_if(summary), rankings,
      views.get_sections());
}

}  // namespace

void write_html(std::FILE* output, Summary& summary, const PageOptions& options) {
  const std::string body =
      summary.totals.job_count > 0 ? render_page_body(summary, options) : render_findings(summary);
  fmt::print(output, "{}", render_html_page("Memory review", body, kSummaryPageAssets));
}

}  // namespace pbsmem::summary

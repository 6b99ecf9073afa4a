// The report as one page.

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/job_outcome.hpp"
#include "render/format.hpp"
#include "render/page.hpp"
#include "render/render.hpp"
#include "render/sections.hpp"

namespace pbsmem {
namespace {

constexpr std::size_t kMaxPlottedSteps = 8;

Color get_verdict_color(Verdict verdict) {
  switch (verdict) {
    case Verdict::fit: return Color::green;
    case Verdict::asked_too_much:
    case Verdict::used_too_much: return Color::amber;
    case Verdict::failed_other:
    case Verdict::unmeasured: return Color::grey;
    default: return Color::red;
  }
}

std::string render_verdict_panel(const Record& record) {
  std::string html;
  for (const std::string& sentence : record.explanation) {
    html += render_html_element("p", sentence, html.empty() ? "lead" : "");
  }
  if (record.suggested_request) {
    html += render_html_element("p", get_advice_heading(record)) +
            render_html_element("pre", "#PBS -l " + *record.suggested_request);
  }
  if (!record.help_text.empty()) html += render_html_element("p", record.help_text, "muted");
  const bool has_refusal_note =
      std::ranges::contains(record.notes, kAllocationRefused, &Note::code);
  return render_html_panel(has_refusal_note && record.verdict == Verdict::fit
                               ? Color::amber
                               : get_verdict_color(record.verdict),
                           html);
}

/// A step function of at most `max_count` intervals, each showing its maximum.
std::vector<Plot::PlotPoint> build_timeline_points(const std::vector<TimelineRow>& rows,
                                                   Bytes TimelineRow::* figure, Bytes axis_maximum,
                                                   std::size_t max_count) {
  const std::size_t group = (rows.size() + max_count - 1) / max_count;
  std::vector<Plot::PlotPoint> points;
  for (std::size_t first = 0; first < rows.size(); first += group) {
    const std::size_t end = std::min(first + group, rows.size());
    Bytes height;
    for (std::size_t i = first; i < end; ++i) height = std::max(height, rows[i].*figure);
    const double x = rows[end - 1].elapsed / rows.back().elapsed;
    if (!points.empty() && points.back().y == height / axis_maximum) {
      points.back().x = x;
      continue;
    }
    points.push_back({points.empty() ? 0 : points.back().x, height / axis_maximum});
    points.push_back({x, height / axis_maximum});
  }
  return points;
}

/// The largest refusal of known size that is no routine probe, under an address space limit.
std::optional<AllocationFailure> find_plotted_allocation_failure(const Record& record,
                                                                 const NodeReport& node) {
  const Measurement& measured = node.measurement;
  if (!measured.allocation_failures || !measured.limits.address_space) return std::nullopt;
  const auto get_rank = [&record](const AllocationFailure& failure) {
    return std::pair(classify_refusal(failure, record.walltime.value_or(0s)), failure.size);
  };
  const auto worst = std::ranges::max_element(*measured.allocation_failures, {}, get_rank);
  if (worst == measured.allocation_failures->end() || !worst->size ||
      get_rank(*worst).first == RefusalOutcome::routine) {
    return std::nullopt;
  }
  return *worst;
}

std::string render_node_plot(const Record& record, const NodeReport& node,
                             std::size_t interval_count) {
  const auto& rows = node.measurement.timeline;
  if (rows.empty() || rows.back().elapsed <= 0s) return {};
  const auto find_maximum = [&rows](Bytes TimelineRow::* figure) {
    return std::ranges::max(rows, {}, figure).*figure;
  };
  struct ReferenceLine {
    std::string label;
    Bytes size;
    Color color;
  };
  std::vector<ReferenceLine> reference_lines;
  if (const auto reserved = get_reserved_memory(record, node)) {
    reference_lines.push_back(
        {"Requested" + format_node_suffix(record, node) + ", " + format_bytes(*reserved), *reserved,
         Color::amber});
  }
  const auto limit = node.measurement.limits.address_space;
  if (limit)
    reference_lines.push_back(
        {"Limit on a process's virtual size, " + format_bytes(*limit), *limit, Color::red});
  if (node.breach && !node.breach->audit) {
    reference_lines.push_back({"Allowance, " + format_bytes(node.breach->allowance),
                               node.breach->allowance, Color::green});
  }

  // A line far above the job would flatten its curve.
  Bytes largest = std::max(find_maximum(&TimelineRow::rss), find_maximum(&TimelineRow::swap));
  if (limit) largest = std::max(largest, find_maximum(&TimelineRow::largest_vmem));
  const auto refusal = find_plotted_allocation_failure(record, node);
  const Bytes refused_from = refusal ? refusal->vmem.value_or(0_B) : 0_B;
  const Bytes refused_to = refusal ? add_bytes_saturating(refused_from, *refusal->size) : 0_B;
  const Bytes job_maximum = largest;
  if (refusal)
    largest = std::max(largest, std::min(refused_to, multiply_bytes_saturating(*limit, 2)));
  for (const ReferenceLine& line : reference_lines) {
    if (line.size / 20 <= job_maximum || refusal) largest = std::max(largest, line.size);
  }
  const Bytes axis_maximum = round_axis_maximum(largest);

  Plot plot{fmt::format("Memory over time on {}; the peak is {}", node.name,
                        format_peak(node.measurement.peaks))};
  const Seconds end = rows.back().elapsed;
  for (const double fraction : {0.0, 0.5, 1.0})
    plot.x_labels.push_back(format_axis_time(end, fraction));
  plot.y_labels = {"0", format_bytes(axis_maximum / 4), format_bytes(axis_maximum / 2),
                   format_bytes(axis_maximum / 4 * 3), format_bytes(axis_maximum)};
  const auto add_series = [&](const char* label, Color color, Plot::SeriesShape shape,
                              Bytes TimelineRow::* figure) {
    plot.series.push_back(
        {label, color, shape, build_timeline_points(rows, figure, axis_maximum, interval_count)});
  };
  add_series("Resident memory", Color::blue, Plot::SeriesShape::area, &TimelineRow::rss);
  if (find_maximum(&TimelineRow::swap) > 0_B)
    add_series("Swap", Color::grey, Plot::SeriesShape::line, &TimelineRow::swap);
  if (limit)
    add_series("Largest virtual size", Color::violet, Plot::SeriesShape::line,
               &TimelineRow::largest_vmem);
  for (const auto& [label, size, color] : reference_lines) {
    Plot::PlotSeries& series =
        plot.series.emplace_back(Plot::PlotSeries{label, color, Plot::SeriesShape::dashed});
    if (size > axis_maximum) {
      series.label += " (off the chart)";
    } else {
      series.points = {{0, size / axis_maximum}, {1, size / axis_maximum}};
    }
  }
  if (refusal) {
    // A bar from what the process had, across the limit, to what it asked for.
    constexpr double kBarWidth = 0.008;
    const double right = std::clamp(refusal->at / end, kBarWidth, 1.0);
    Plot::PlotSeries& bar = plot.series.emplace_back(Plot::PlotSeries{
        fmt::format("Refused, {} at {}{}", format_bytes(*refusal->size), format_hms(refusal->at),
                    refused_to > axis_maximum ? " (off the chart)" : ""),
        Color::red, Plot::SeriesShape::line});
    for (int stroke = 0; stroke <= 8; ++stroke) {
      const double x = right - kBarWidth * stroke / 8;
      bar.points.append_range(std::array{Plot::PlotPoint{x, refused_from / axis_maximum},
                                         Plot::PlotPoint{x, refused_to / axis_maximum}});
    }
  }
  for (const auto& [step_node, step] : select_main_steps(record, kMaxPlottedSteps)) {
    if (step_node != &node) continue;
    plot.intervals.push_back({step->start / end, step->end.value_or(end) / end, step->command,
                              step->has_failed() ? Color::red : Color::grey});
  }
  return render_html_plot(plot);
}

std::string render_html_section(std::string_view title, const std::string& body) {
  return body.empty() ? "" : render_html_element("h2", title) + "\n" + body;
}

std::string render_evidence_and_notes(const Record& record) {
  std::string evidence;
  for (const LogMatch& match : select_top_matches(record, 10)) {
    evidence += render_html_element("pre", match.line) +
                render_html_element("p", "found in " + match.file, "muted");
  }
  std::string notes;
  for (const Note& note : record.notes) notes += render_html_element("li", note.text);
  return render_html_section("Evidence", evidence) +
         render_html_section("Notes", notes.empty() ? "" : "<ul>" + notes + "</ul>\n");
}

std::string render_node_details(const Record& record) {
  if (record.nodes.size() < 2) return {};
  // Keeps the page of a job on hundreds of nodes to a few megabytes.
  const std::size_t interval_count = std::clamp<std::size_t>(50'000 / record.nodes.size(), 20, 500);
  std::string html = render_html_table(build_node_table(record, SIZE_MAX));
  for (const NodeReport& node : record.nodes) {
    const std::string plot = render_node_plot(record, node, interval_count);
    if (plot.empty()) continue;
    html += fmt::format("<details>{}{}</details>\n",
                        render_html_element("summary", "Memory over time on " + node.name), plot);
  }
  return html;
}

}  // namespace

std::string render_html(const Record& record) {
  const NodeReport& node = find_largest_node(record);
  const Table programs = build_program_table(record, SIZE_MAX);
  const Table steps = build_step_table(record, 200, 240);
  const char* fullest = record.nodes.size() > 1 ? ", the fullest node" : "";
  return render_html_page(
      "Memory report: " + record.job_id,
      render_verdict_panel(record) + render_html_fields(list_main_fields(record)) +
          render_html_section("Memory over time" + format_node_suffix(record, node) + fullest,
                              render_node_plot(record, node, 1000)) +
          render_evidence_and_notes(record) +
          render_html_section("Steps", steps.rows.empty() ? "" : render_html_table(steps)) +
          render_html_section("Programs",
                              programs.rows.empty() ? "" : render_html_table(programs)) +
          render_html_section("Nodes", render_node_details(record)) +
          render_html_section("For the help desk",
                              render_html_fields(list_support_fields(record))));
}

}  // namespace pbsmem

// The report in the job's log, its full form, and the timeline as CSV.

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "codec/record_json.hpp"
#include "diagnosis/log_matcher.hpp"
#include "diagnosis/report_delimiters.hpp"
#include "render/ascii.hpp"
#include "render/format.hpp"
#include "render/render.hpp"
#include "render/sections.hpp"
#include "scheduler/exit_status.hpp"

namespace pbsmem {
namespace {

/// How much of each list a report shows.
struct ListLimits {
  std::size_t matches;
  std::size_t programs;
  std::size_t steps;
  std::size_t nodes;
  bool allows_long_lines;  ///< a request that cannot be broken may pass 80 columns
};
constexpr ListLimits kLogLimits{1, 5, 5, 8, false};
constexpr ListLimits kFullTextLimits{10, SIZE_MAX, SIZE_MAX, SIZE_MAX, true};

constexpr std::size_t kStepCommandWidth = 34;

/// Between the title and the closing rule, with a blank line between those that are not empty.
std::string render_frame(const Record& record, std::vector<std::string> blocks) {
  std::erase(blocks, "");
  const std::string title =
      fmt::format("{}{} ", kReportTitle, format_display_name(record.job_id, 56));
  return fmt::format("{:=^{}}\n{}{}\n", title, kLogWidth, fmt::to_string(fmt::join(blocks, "\n")),
                     kReportEnd);
}

std::string render_explanation(const Record& record) {
  std::string lines;
  for (const std::string& sentence : record.explanation) lines += render_ascii_paragraph(sentence);
  return lines;
}

/// Lines that can be pasted as they are.
std::string render_advice(const Record& record, const ListLimits& limits) {
  if (!record.suggested_request) return {};
  const std::string heading = get_advice_heading(record);
  const std::string request = sanitize_ascii(*record.suggested_request);
  const std::string directive = "#PBS -l " + request;
  if (heading.size() + 3 + directive.size() <= kLogWidth) {
    return fmt::format("{}   {}\n", heading, directive);
  }
  if (directive.size() <= kLogWidth) return fmt::format("{}\n{}\n", heading, directive);
  std::string lines = heading + "\n";
  for (const std::string_view resource : split_string(request, ',')) {
    const std::string line = fmt::format("#PBS -l {}", resource);
    lines += line.size() <= kLogWidth || limits.allows_long_lines
                 ? line + "\n"
                 : "(a line that is too long for this log; pbsmem show prints it)\n";
  }
  return lines;
}

std::string render_fields(const std::vector<LabeledValue>& fields) {
  std::string lines;
  for (const auto& [label, value] : fields) lines += render_ascii_paragraph(value, label);
  return lines;
}

/// A line that is too long loses the text before its message, rather than the size in it.
std::string format_matched_line(const LogMatch& match, std::size_t width) {
  const auto has_same_match = [&match](std::string_view rest) {
    const auto found = find_log_matches(rest, "");
    return !found.empty() && found[0].kind == match.kind && found[0].size == match.size;
  };
  std::string quote = match.line;
  for (std::size_t at = 0; quote.size() > width;) {
    at = match.line.find(": ", at + 1);
    if (at == std::string::npos || !has_same_match(match.line.substr(at + 2))) break;
    quote = "..." + match.line.substr(at + 2);
  }
  return format_display_name(quote, width);
}

std::string render_evidence(const Record& record, const ListLimits& limits) {
  std::string lines;
  for (const LogMatch& match : select_top_matches(record, limits.matches)) {
    const std::size_t width = kLogWidth - kQuoteSource.size();
    std::string file = sanitize_ascii(match.file);
    if (file.size() > width) file = "..." + file.substr(file.size() - width + 3);
    lines += fmt::format("{}{}\"\n{}{}\n", kQuoteStart,
                         format_matched_line(match, kLogWidth - kQuoteStart.size() - 1),
                         kQuoteSource, file);
  }
  return lines;
}

std::string render_notes(const Record& record) {
  std::string lines;
  for (const Note& note : record.notes) lines += render_ascii_paragraph(note.text, "Note");
  return lines;
}

std::string render_chart(const Record& record) {
  const NodeReport& node = find_largest_node(record);
  std::string chart = render_ascii_chart(node.measurement.timeline);
  if (chart.empty() || record.nodes.size() == 1) return chart;
  return fmt::format("On {}, the fullest node:\n{}", format_display_name(node.name), chart);
}

std::vector<std::string> render_sections(const Record& record, const ListLimits& limits) {
  return {
      render_explanation(record),
      render_advice(record, limits),
      render_fields(list_main_fields(record)) + render_evidence(record, limits) +
          render_notes(record),
      render_chart(record),
      render_ascii_table(build_step_table(record, limits.steps, kStepCommandWidth)),
      render_ascii_table(build_program_table(record, limits.programs)),
      record.nodes.size() > 1 ? render_ascii_table(build_node_table(record, limits.nodes)) : ""};
}

bool is_job_unstarted(const Record& record) {
  return record.verdict == Verdict::unmeasured && record.exit_status &&
         decode_exit_status(record.scheduler, *record.exit_status).cause ==
             TerminationCause::never_started;
}

}  // namespace

std::string render_log(const Record& record, std::string_view details) {
  if (is_job_unstarted(record)) return {};
  const std::string details_line = render_ascii_paragraph(details, "Details");
  const bool is_brief = (record.verdict == Verdict::fit || record.verdict == Verdict::unmeasured) &&
                        !std::ranges::contains(record.notes, kAllocationRefused, &Note::code);
  if (is_brief && record.walltime.value_or(0s) < 1min && record.nodes.size() == 1) {
    return render_frame(
        record, {render_explanation(record) + render_advice(record, kLogLimits) +
                 render_fields({build_peak_field(record)}) + render_evidence(record, kLogLimits) +
                 render_notes(record) + details_line});
  }
  auto blocks = render_sections(record, kLogLimits);
  blocks.push_back(render_ascii_paragraph(record.help_text, "Help") + details_line);
  return render_frame(record, std::move(blocks));
}

std::string render_text(const Record& record) {
  auto blocks = render_sections(record, kFullTextLimits);
  blocks.push_back(render_fields(list_support_fields(record)) +
                   render_ascii_paragraph(record.help_text, "Help"));
  return render_frame(record, std::move(blocks));
}

std::string render_csv(const Record& record) {
  std::string csv = "elapsed_s,node,rss_bytes,swap_bytes,largest_vmem_bytes,processes\n";
  for (const NodeReport& node : record.nodes) {
    const std::string name = escape_csv(node.name);
    for (const TimelineRow& row : node.measurement.timeline) {
      fmt::format_to(std::back_inserter(csv), "{:.3f},{},{},{},{},{}\n", row.elapsed.count(), name,
                     row.rss.count(), row.swap.count(), row.largest_vmem.count(), row.processes);
    }
  }
  return csv;
}

Renderer get_renderer(ReportFormat format) {
  switch (format) {
    case ReportFormat::csv: return {"csv", render_csv};
    case ReportFormat::html: return {"html", render_html};
    case ReportFormat::txt: return {"txt", render_text};
    case ReportFormat::json: break;
  }
  return {"json", serialize_record};
}

}  // namespace pbsmem

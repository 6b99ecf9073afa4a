#include "render/ascii.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "render/format.hpp"
#include "render/text_table.hpp"

namespace pbsmem {
namespace {

constexpr std::size_t kChartColumns = 68;
constexpr int kChartRows = 6;

std::string terminate_line(std::string line) {
  line.erase(line.find_last_not_of(' ') + 1);
  return line + '\n';
}

/// Keeps a figure with its unit, and an option with its command and its value.
std::size_t find_line_break(std::string_view text, std::size_t width) {
  if (text.size() <= width) return text.size();
  for (std::size_t at = width; at > 3; --at) {
    if (text[at] != ' ') continue;
    const std::string_view next = text.substr(at + 1);
    const bool is_unbreakable = next.find("iB") == 1 || next.starts_with('-') ||
                                text.substr(at - 3).starts_with(" -") ||
                                text.substr(0, at).ends_with("at least");
    if (!is_unbreakable) return at;
  }
  return width;
}

std::array<Bytes, kChartColumns> compute_column_maxima(const std::vector<TimelineRow>& timeline,
                                                       Seconds end) {
  const auto get_column = [end](Seconds time) {
    return std::clamp(time / end, 0.0, 1.0) * kChartColumns;
  };
  std::array<Bytes, kChartColumns> maxima{};
  Seconds from{};
  for (const TimelineRow& row : timeline) {
    const auto first = std::min(static_cast<std::size_t>(get_column(from)), kChartColumns - 1);
    const auto last =
        std::max(static_cast<std::size_t>(std::ceil(get_column(row.elapsed))), first + 1);
    for (std::size_t i = first; i < last; ++i) maxima.at(i) = std::max(maxima.at(i), row.rss);
    from = row.elapsed;
  }
  return maxima;
}

}  // namespace

std::string render_ascii_paragraph(std::string_view text, std::string_view label) {
  const std::string sanitized = sanitize_ascii(text);
  const std::size_t indent = label.empty() ? 0 : kLabelWidth;
  const std::size_t width = kLogWidth - indent;
  std::string lines;
  for (std::string_view rest = trim_whitespace(sanitized); !rest.empty(); label = {}) {
    const std::size_t size = find_line_break(rest, width);
    lines += terminate_line(fmt::format("{:<{}}{}", label, indent, rest.substr(0, size)));
    rest = trim_whitespace(rest.substr(size));
  }
  return lines;
}

std::string render_ascii_table(const Table& table) {
  if (table.rows.empty()) return {};
  TextTableLayout layout(table.columns, 3);
  for (const auto& row : table.rows) layout.update_column_widths(row);
  std::string lines = layout.format_header();
  for (const auto& row : table.rows) {
    const std::string line = layout.format_row(row);
    lines += terminate_line(line.substr(0, std::min(line.size() - 1, kLogWidth)));
  }
  return lines;
}

std::string render_ascii_chart(const std::vector<TimelineRow>& timeline) {
  constexpr std::size_t kMinTimelineRows = 3;
  if (timeline.size() < kMinTimelineRows || timeline.back().elapsed <= 0s) return {};
  const Seconds end = timeline.back().elapsed;
  const auto maxima = compute_column_maxima(timeline, end);
  const Bytes maximum = std::ranges::max(maxima);
  if (maximum <= 0_B) return {};

  // A character represents three steps of height.
  constexpr std::string_view kFill = " .:#";
  std::string lines;
  for (int row = kChartRows; row > 0; --row) {
    const std::string label = row == kChartRows       ? format_bytes(maximum)
                              : row == kChartRows / 2 ? format_bytes(maximum / 2)
                                                      : "";
    std::string line = fmt::format("{:>10} |", label);
    for (const Bytes height : maxima) {
      const long steps =
          std::max(std::lround(height / maximum * kChartRows * 3), height > 0_B ? 1L : 0L);
      line += kFill[std::clamp(steps - 3L * (row - 1), 0L, 3L)];
    }
    lines += terminate_line(line);
  }
  return lines + fmt::format("{:>10} +{:-<{}}\n", 0, "", kChartColumns) +
         fmt::format("{:12}{:<22}{:^24}{:>22}\n", "", format_axis_time(end, 0),
                     format_axis_time(end, 0.5), format_axis_time(end, 1));
}

}  // namespace pbsmem

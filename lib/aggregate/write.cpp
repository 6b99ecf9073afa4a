#include "aggregate/write.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <condition_variable>
#include <mutex>
#include <nlohmann/json.hpp>
#include <ranges>
#include <span>
#include <utility>

#include "aggregate/footer_text.hpp"
#include "aggregate/parallel.hpp"
#include "base/text.hpp"
#include "render/ascii.hpp"
#include "render/text_table.hpp"

namespace pbsmem::summary {
namespace {

using RowFormatter = std::function<void(std::size_t position, std::string& text)>;

/// Formats chunks of rows in parallel. The thread that completes the next chunk writes it, and any
/// completed ones that follow.
void write_rows(std::FILE* output, std::size_t row_count, const RowFormatter& append_row) {
  constexpr std::size_t kMaxPendingChunks = 32;
  const std::size_t chunk_size = std::min<std::size_t>(row_count / kMaxPendingChunks + 1, 256);
  std::array<std::string, kMaxPendingChunks> texts;
  std::array<bool, kMaxPendingChunks> is_complete{};
  std::size_t written_count = 0;
  bool has_failed = false;
  std::mutex mutex;
  std::condition_variable progress;
  run_tasks_in_parallel((row_count + chunk_size - 1) / chunk_size, [&](std::size_t chunk) {
    std::unique_lock lock(mutex);
    progress.wait(lock, [&] { return has_failed || chunk < written_count + kMaxPendingChunks; });
    if (has_failed) return;
    // A local string shares no cache line with another thread's, and keeps the slot's capacity.
    std::string text = std::move(texts[chunk % kMaxPendingChunks]);
    lock.unlock();
    try {
      text.clear();
      const std::size_t end = std::min((chunk + 1) * chunk_size, row_count);
      for (auto position = chunk * chunk_size; position < end; ++position)
        append_row(position, text);
    } catch (...) {
      lock.lock();
      has_failed = true;
      progress.notify_all();
      throw;
    }
    lock.lock();
    texts[chunk % kMaxPendingChunks] = std::move(text);
    is_complete[chunk % kMaxPendingChunks] = true;
    // While one thread writes, the flag of `written_count` is clear, so no other does.
    while (std::exchange(is_complete[written_count % kMaxPendingChunks], false)) {
      const std::string& next_text = texts[written_count % kMaxPendingChunks];
      lock.unlock();
      std::fwrite(next_text.data(), 1, next_text.size(), output);
      lock.lock();
      ++written_count;
      progress.notify_all();
    }
  });
}

/// Whether neither CSV nor JSON needs to escape `text`. Ids and most names are such.
bool is_plain_text(std::string_view text) {
  static constexpr auto kIsPlain = [] {
    std::array<bool, 256> is_plain{};
    for (int c = ' '; c <= '~'; ++c) is_plain[c] = c != ',' && c != ';' && c != '"' && c != '\\';
    return is_plain;
  }();
  return !text.empty() && text.front() >= '0' && text.front() != '=' && text.front() != '@' &&
         std::ranges::all_of(text, [](unsigned char c) { return kIsPlain[c]; });
}

enum class ExportFormat { csv, json };

template <ExportFormat kFormat>
struct CellWriter {
  static constexpr bool kIsJson = kFormat == ExportFormat::json;

  std::string& line;

  void operator()(std::monostate) const {
    if (kIsJson) line += "null";
  }
  void operator()(std::string_view text) const {
    if (!kIsJson) {
      is_plain_text(text) ? line += text : line += escape_csv(text);
    } else if (is_plain_text(text)) {
      ((line += '"') += text) += '"';
    } else {
      line += nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    }
  }
  void operator()(bool flag) const { line += flag ? "true" : "false"; }
  void operator()(std::int64_t count) const {
    if (count >= 0 && count <= 9) return line.push_back(static_cast<char>('0' + count));
    const fmt::format_int digits(count);
    line.append(digits.data(), digits.size());
  }
  void operator()(Bytes size) const { (*this)(size.count()); }
  void operator()(ResourceHours hours) const { append_decimal(hours.count); }
  void operator()(Fraction share) const { append_decimal(share.ratio); }
  void operator()(Seconds duration) const { append_decimal(duration.count()); }
  void operator()(WallTime time) const { (*this)(format_rfc3339(time)); }

  /// Without an exponent, which `sort -n` would misread. JSON keeps the ".0" of a whole number.
  void append_decimal(double number) const {
    // A cell is a ratio or a product of 128-bit integers, so it has fewer digits than this.
    std::array<char, 128> digits;
    char* const end = digits.data() + digits.size();
    const std::string_view text(
        digits.data(), std::to_chars(digits.data(), end, number, std::chars_format::fixed).ptr);
    line += text;
    if (kIsJson && !text.contains('.')) line += ".0";
  }
};

/// Writes each row as its cells, each after its prefix, and then `get_suffix(position)`.
template <ExportFormat kFormat>
void write_cells(std::FILE* output, const ResultTable& table,
                 const std::vector<std::string>& prefixes, auto get_suffix) {
  write_rows(output, table.rows.size(), [&](std::size_t position, std::string& text) {
    const Group group = table.get_row(position);
    for (auto prefix = prefixes.begin(); const Column& column : table.columns) {
      prefix->size() == 1 ? text += prefix->front() : text += *prefix;
      std::visit(CellWriter<kFormat>{text}, column.get_value(group));
      ++prefix;
    }
    text += get_suffix(position);
  });
}

/// One long name must not push every row off the screen. Text to paste is never truncated.
std::string format_text_cell(const Column& column, const CellValue& value) {
  constexpr std::size_t kMaxNameWidth = 48;
  const std::string_view text = get_cell_text(value);
  if (text.empty() || (text.size() <= kMaxNameWidth && is_plain_text(text))) {
    return format_cell(value);
  }
  const bool is_pasted = column.name == "suggested_request" || column.name == "died_tasks";
  return is_pasted ? sanitize_ascii(text) : format_display_name(text, kMaxNameWidth);
}

/// Widens `layout` for every row of `table`.
void fit_text_rows(const ResultTable& table, std::span<const Column* const> columns,
                   TextTableLayout& layout) {
  // Text at the end of a line is not padded, and a suggestion is costly to compute.
  if (columns.back()->is_text) columns = columns.first(columns.size() - 1);
  std::mutex layout_mutex;
  run_ranges_in_parallel(table.rows.size(), [&](std::size_t start, std::size_t end) {
    std::vector<std::string> widest_cells(columns.size());
    std::ranges::transform(columns, widest_cells.begin(), &Column::heading);
    for (; start < end; ++start) {
      // The groups' own order is closer to that of memory.
      if (table.omitted_count == 0 && start + Grouping::kPrefetchGroupCount < end) {
        table.groups->prefetch_groups([start](std::size_t step) { return start + step; });
      }
      const Group group =
          table.omitted_count > 0 ? table.get_row(start) : table.groups->get_group(start);
      for (auto&& [column, widest] : std::views::zip(columns, widest_cells)) {
        const CellValue value = column->get_value(group);
        if (get_max_cell_width(value) <= widest.size()) continue;
        std::string cell = format_text_cell(*column, value);
        if (cell.size() > widest.size()) widest = std::move(cell);
      }
    }
    const std::scoped_lock lock(layout_mutex);
    layout.update_column_widths(widest_cells);
  });
}

void write_text_rows(std::FILE* output, const ResultTable& table) {
  std::vector<const Column*> columns;
  std::vector<Table::Column> headings;
  for (const Column& column : table.columns) {
    if (!column.is_displayed) continue;
    columns.push_back(&column);
    headings.push_back({column.heading, !column.is_text});
  }
  TextTableLayout layout(headings, 2);
  fit_text_rows(table, columns, layout);
  fmt::print(output, "{}", layout.format_header());
  write_rows(output, table.rows.size(), [&](std::size_t position, std::string& text) {
    const Group group = table.get_row(position);
    layout.append_row(text, columns.size(), [&](std::size_t index) {
      return format_text_cell(*columns[index], columns[index]->get_value(group));
    });
  });
  if (table.omitted_count > 0) {
    fmt::print(output, "and {} more\n", format_integer(table.omitted_count));
  }
}

void write_text_lines(std::FILE* output, const std::vector<std::string>& lines) {
  for (const std::string& line : lines) fmt::print(output, "{}\n", sanitize_ascii(line));
}

}  // namespace

void write_text(std::FILE* output, const Summary& summary, const ResultTable& table) {
  const bool has_jobs = summary.totals.job_count > 0;
  if (has_jobs) {
    write_text_rows(output, table);
    fmt::print(output, "\n{}\n\n", fmt::join(format_legend(table), "\n"));
  }
  write_text_lines(output, format_findings(summary));
  if (const auto& scenarios = summary.query.what_if; scenarios && has_jobs) {
    fmt::print(output, "\n");
    write_text_lines(output, format_what_if_findings(summary, *scenarios));
    if (std::ranges::any_of(summary.totals.kills,
                            [](auto& kills) { return kills.run_count > 0; })) {
      fmt::print(output, "\n{}", render_ascii_table(make_scenario_table(summary, *scenarios)));
    }
  }
}

void write_csv(std::FILE* output, const ResultTable& table) {
  std::vector<std::string_view> names(table.columns.size());
  std::ranges::transform(table.columns, names.begin(), &Column::name);
  fmt::print(output, "{}\n", fmt::join(names, ","));
  std::vector<std::string> prefixes(table.columns.size(), ",");
  prefixes.front().clear();
  write_cells<ExportFormat::csv>(output, table, prefixes, [](std::size_t) { return '\n'; });
}

void write_json(std::FILE* output, const ResultTable& table) {
  // The columns of one parent are adjacent, and no name needs escaping.
  std::vector<std::string> prefixes;
  std::string_view parent;
  for (const Column& column : table.columns) {
    const bool is_new_parent = column.json_parent != parent;
    std::string prefix = prefixes.empty() ? "{" : is_new_parent && !parent.empty() ? "}," : ",";
    parent = column.json_parent;
    if (is_new_parent && !parent.empty()) prefix += fmt::format(R"("{}":{{)", parent);
    prefixes.push_back(
        fmt::format(R"({}"{}":)", prefix, parent.empty() ? column.name : column.json_name));
  }
  const std::string last_suffix = parent.empty() ? "}\n" : "}}\n";
  const std::string suffix = parent.empty() ? "},\n" : "}},\n";
  fmt::print(output, "[\n");
  write_cells<ExportFormat::json>(output, table, prefixes, [&](std::size_t position) {
    return std::string_view(position + 1 < table.rows.size() ? suffix : last_suffix);
  });
  fmt::print(output, "]\n");
}

}  // namespace pbsmem::summary

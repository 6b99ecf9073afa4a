#include "diagnosis/log_matcher.hpp"

#include <algorithm>
#include <bitset>
#include <cstring>

#include "base/text.hpp"
#include "diagnosis/log_patterns.hpp"
#include "diagnosis/report_delimiters.hpp"
#include "diagnosis/substring_filter.hpp"

namespace pbsmem {
namespace {

constexpr std::ptrdiff_t kMaxMatchesPerKind = 3;
constexpr std::size_t kMaxQuoteLength = 200;
constexpr std::size_t kMaxReportSize = 8192;
/// A longer line is searched in pieces that overlap by kMaxQuoteLength.
constexpr std::size_t kMaxLineLength = 65536;
/// R prints its call stack and warnings between an error and "Execution halted".
constexpr int kMaxLinesBeforeHalt = 8;
constexpr std::string_view kMissingFileError = UnrelatedErrorDetector::kFileErrors.front();

/// One pass over the text finds where a pattern may begin, by its first four bytes.
constexpr std::size_t kKeyBytes = 4;

std::uint32_t load_key(const char* text) {
  std::uint32_t key = 0;
  std::memcpy(&key, text, kKeyBytes);
  return key;
}

struct PatternIndex {
  static std::size_t hash_key(std::uint32_t key) { return (key * 2654435761U) >> 17; }

  PatternIndex() {
    for (std::size_t i = 0; i < kLogPatterns.size(); ++i) {
      const std::string_view pattern = kLogPatterns[i].pattern;
      keys[i] = load_key(pattern.data() + pattern.find_first_not_of("^~"));
      hashes.set(hash_key(keys[i]));
    }
  }

  std::array<std::uint32_t, kLogPatterns.size()> keys{};
  std::bitset<1 << 15> hashes;
};

/// Finds every line that may match a pattern, or that update_context() acts on.
SubstringFilter build_line_filter() {
  SubstringFilter filter;
  for (const auto& [kind, pattern] : kLogPatterns) {
    const std::string_view text = pattern.substr(pattern.find_first_not_of("^~"));
    filter.add_string(text.substr(0, text.find_first_of("{$")));
  }
  for (const std::string_view text : UnrelatedErrorDetector::kLineMarkers) filter.add_string(text);
  for (const std::string_view text : UnrelatedErrorDetector::kFileErrors) filter.add_string(text);
  filter.add_string(kReportTitle);
  return filter;
}

bool skip_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// Consumes "304.6 Mb", "763. MiB", "610.4 Mo" or "1024", and the spaces around it. Every program
/// in the table means powers of 1024.
std::optional<double> consume_printed_size(std::string_view& text) {
  const auto skip_spaces = [&text] {
    while (text.starts_with(' ')) text.remove_prefix(1);
  };
  skip_spaces();
  double size = 0;
  if (text.empty() || text[0] < '0' || text[0] > '9') return std::nullopt;
  const auto number =
      std::from_chars(text.data(), text.data() + text.size(), size, std::chars_format::fixed);
  if (number.ec != std::errc{}) return std::nullopt;
  text.remove_prefix(number.ptr - text.data());
  skip_spaces();
  if (text.empty()) return size;
  const std::size_t prefix = std::string_view("KMGTPE").find(text[0] == 'k' ? 'K' : text[0]);
  if (prefix == std::string_view::npos) return size;
  std::string_view rest = text.substr(1);
  const auto skip_unit = [&rest](std::string_view unit) { return skip_prefix(rest, unit); };
  if (!skip_unit("iB") && !skip_unit("B") && !skip_unit("b") && !skip_unit("o") &&
      !rest.starts_with(')'))
    return size;
  text = rest;
  skip_spaces();
  return size * static_cast<double>(std::int64_t{1} << (10 * (prefix + 1)));
}

struct PatternMatch {
  std::size_t pattern_index = 0;
  std::size_t column = 0;
  std::optional<Bytes> size;
};

std::optional<PatternMatch> match_pattern(std::size_t pattern_index, std::string_view line,
                                          std::size_t column, bool follows_indented_line) {
  std::string_view pattern = kLogPatterns.at(pattern_index).pattern;
  if (skip_prefix(pattern, "~") && (column != 0 || !follows_indented_line)) return {};
  if (skip_prefix(pattern, "^") && column != 0) return {};
  const bool is_anchored_at_end = pattern.ends_with('$');
  if (is_anchored_at_end) pattern.remove_suffix(1);
  std::string_view text = line.substr(column);
  std::optional<double> size;
  for (std::size_t offset = 0; (offset = pattern.find("{}")) != std::string_view::npos;) {
    if (!skip_prefix(text, pattern.substr(0, offset))) return {};
    const auto factor = consume_printed_size(text);
    if (!factor) return {};
    size = std::min(size.value_or(1) * *factor, static_cast<double>(kMaxSize.count()));
    pattern.remove_prefix(offset + 2);
  }
  if (!skip_prefix(text, pattern) || (is_anchored_at_end && !text.empty())) return {};
  return PatternMatch{pattern_index, column,
                      size ? std::optional(Bytes(static_cast<std::int64_t>(*size))) : std::nullopt};
}

std::optional<PatternMatch> search_line(std::string_view line, bool follows_indented_line) {
  static const PatternIndex index;
  std::optional<PatternMatch> best;
  for (std::size_t column = 0; column + kKeyBytes <= line.size(); ++column) {
    const std::uint32_t key = load_key(line.data() + column);
    if (!index.hashes[PatternIndex::hash_key(key)]) continue;
    for (std::size_t i = 0; i < (best ? best->pattern_index : kLogPatterns.size()); ++i) {
      if (index.keys[i] != key) continue;
      if (const auto match = match_pattern(i, line, column, follows_indented_line)) best = match;
    }
  }
  return best;
}

/// Source code that R, `set -x`, a traceback or a compiler echoes, or a compiler's warning.
bool is_echoed_source(std::string_view line, const PatternMatch& match) {
  const MessageKind kind = kLogPatterns.at(match.pattern_index).kind;
  const std::string_view prefix = line.substr(0, match.column);
  const std::string_view code = trim_whitespace(prefix);
  // The JVM and V8 begin their fatal errors with "#".
  const bool is_comment =
      prefix.contains('#') && kind != MessageKind::aborted && kind != MessageKind::reservation;
  const std::size_t gutter_end = code.find_first_not_of("0123456789 ");
  return is_comment || prefix.starts_with("> ") || prefix.starts_with("+ ") ||
         prefix.contains(": warning: ") || prefix.contains(": note: ") ||
         (gutter_end != std::string_view::npos && gutter_end > 0 && code[gutter_end] == '|') ||
         code.starts_with("except") || code.starts_with("raise");
}

/// The conditions that a pattern cannot express.
bool has_required_context(std::string_view line, const PatternMatch& match) {
  const auto& [kind, pattern] = kLogPatterns.at(match.pattern_index);
  if (pattern == kNoSpaceError) return line.contains("/dev/shm") || line.contains("</torch_");
  // With -v, pbsdsh reports every task.
  return kind != MessageKind::task_failed ||
         (line.contains(" exit status ") && !line.ends_with(" status 0"));
}

/// A line of pbsmem's own, which may quote a message.
bool is_report_line(std::string_view line) {
  return line.starts_with("pbsmem: ") || line.contains(kReachedLimit) ||
         line.starts_with(kQuoteStart);
}

std::string get_kind_name(MessageKind kind) {
  return std::string(kMessageKindNames.at(static_cast<std::size_t>(kind)));
}

bool is_error_line(std::string_view line) {
  return line.starts_with("Error") || line.contains("Error: ") || line.contains(kMissingFileError);
}

}  // namespace

void LogMatcher::scan_chunk(std::string_view chunk) {
  while (!chunk.empty()) {
    const std::size_t length = std::min({chunk.find('\n'), chunk.size(), kMaxLineLength});
    const bool ends_line = length < chunk.size() && chunk[length] == '\n';
    if (ends_line && partial_line_.empty()) {
      scan_line(chunk.substr(0, length));
    } else {
      partial_line_ += chunk.substr(0, length);
      if (ends_line || partial_line_.size() >= kMaxLineLength) {
        scan_line(partial_line_);
        partial_line_.erase(0, partial_line_.size() - (ends_line ? 0 : kMaxQuoteLength));
      }
    }
    chunk.remove_prefix(length);
    if (ends_line) chunk.remove_prefix(skip_irrelevant_lines(chunk));
  }
}

/// `text` begins with the newline of the last scanned line. Returns the offset of the next line
/// that must be scanned.
std::size_t LogMatcher::skip_irrelevant_lines(std::string_view text) {
  const bool is_in_report = matches_before_report_ && report_size_ < kMaxReportSize;
  if (is_in_report || error_detector_.is_pending()) return 1;
  static const SubstringFilter filter = build_line_filter();
  const std::size_t newline = text.rfind('\n', filter.find_candidate(text));
  if (newline > 0) {
    follows_indented_line_ = text.substr(text.rfind('\n', newline - 1) + 1).starts_with("  ");
    lines_since_match_ = kMaxLinesBeforeHalt;
  }
  return newline + 1;
}

std::vector<LogMatch> LogMatcher::finish_scan() {
  scan_line(std::exchange(partial_line_, {}));
  if (error_detector_.has_error()) {
    matches_.push_back({.kind = get_kind_name(MessageKind::unrelated_error), .file = file_name_});
  } else if (error_detector_.ends_with_file_error()) {
    matches_.push_back({.kind = get_kind_name(MessageKind::file_error), .file = file_name_});
  }
  return std::move(matches_);
}

void LogMatcher::scan_line(std::string_view line) {
  if (line.ends_with('\r')) line.remove_suffix(1);
  const bool follows_indented_line = std::exchange(follows_indented_line_, line.starts_with("  "));
  const auto found = search_line(line, follows_indented_line);
  if (!found || is_report_line(line) || is_echoed_source(line, *found) ||
      !has_required_context(line, *found)) {
    return update_context(line);
  }

  const MessageKind kind = kLogPatterns.at(found->pattern_index).kind;
  error_detector_.handle_memory_message();
  // bash follows this message with the command and its unmasked arguments.
  if (kind == MessageKind::crashed) line = line.substr(0, line.find("  ", found->column));
  // A progress bar that never ended its line may precede the message.
  const std::size_t start = found->column > kMaxQuoteLength / 2 ? found->column : 0;
  LogMatch match{.kind = get_kind_name(kind),
                 .line = sanitize_ascii(trim_whitespace(line.substr(start, kMaxQuoteLength))),
                 .file = file_name_,
                 .size = found->size,
                 .is_fatal = kind == MessageKind::aborted || kind == MessageKind::reservation ||
                             (follows_indented_line && line.contains("Error: ") &&
                              (found->size || line.contains("bad_alloc")))};
  std::erase_if(matches_, [&match](const LogMatch& old) { return old.line == match.line; });
  // The last refusal is the one that ended a program.
  if (std::ranges::count(matches_, match.kind, &LogMatch::kind) == kMaxMatchesPerKind) {
    matches_.erase(std::ranges::find(matches_, match.kind, &LogMatch::kind));
  }
  matches_.push_back(std::move(match));
  lines_since_match_ = 0;
}

/// Applies a line without a match to the matches before it.
void LogMatcher::update_context(std::string_view line) {
  error_detector_.scan_line(line);
  report_size_ += line.size() + 1;
  if (line.starts_with("===") && line.contains(kReportTitle)) {
    matches_before_report_ = matches_;
    report_size_ = 0;
  } else if (matches_before_report_ && line == kReportEnd) {
    if (report_size_ < kMaxReportSize) matches_ = *std::move(matches_before_report_);
    matches_before_report_.reset();
  }
  if (matches_.empty() || matches_.back().is_superseded) return;
  lines_since_match_ = std::min(lines_since_match_, kMaxLinesBeforeHalt) + 1;
  if (lines_since_match_ == 1 && line.starts_with(kQuoteSource)) {
    matches_.pop_back();  // the tail of a quote in a truncated report
  } else if (lines_since_match_ <= kMaxLinesBeforeHalt && line == "Execution halted") {
    matches_.back().is_fatal = true;
  } else if (is_error_line(line) || error_detector_.has_error()) {
    for (LogMatch& match : matches_) match.is_superseded = true;
  }
}

std::vector<LogMatch> find_log_matches(std::string_view text, std::string_view file_name) {
  LogMatcher matcher(file_name);
  matcher.scan_chunk(text);
  return matcher.finish_scan();
}

}  // namespace pbsmem

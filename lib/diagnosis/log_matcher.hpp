// Finds messages about memory in a job's output. Pure.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnosis/unrelated_error.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// Searches one stream in bounded memory, and keeps the latest few distinct matches of each kind.
class LogMatcher {
 public:
  explicit LogMatcher(std::string_view file_name) : file_name_(file_name) {}

  /// `chunk` may begin and end in mid-line.
  void scan_chunk(std::string_view chunk);
  std::vector<LogMatch> finish_scan();

 private:
  std::size_t skip_irrelevant_lines(std::string_view text);
  void scan_line(std::string_view line);
  void update_context(std::string_view line);

  std::string file_name_;
  std::string partial_line_;
  std::vector<LogMatch> matches_;
  UnrelatedErrorDetector error_detector_;
  bool follows_indented_line_ = false;
  int lines_since_match_ = 0;
  /// Within an earlier report, whose text is no evidence: the matches from before its title.
  std::optional<std::vector<LogMatch>> matches_before_report_;
  std::size_t report_size_ = 0;
};

std::vector<LogMatch> find_log_matches(std::string_view text, std::string_view file_name);

}  // namespace pbsmem

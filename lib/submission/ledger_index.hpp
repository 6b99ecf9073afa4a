// An index of ledger files, so that only the lines of interest are decoded in full.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/record.hpp"

namespace pbsmem {

/// The fields by which a line is selected, and its location. Null is empty or 0.
struct IndexedLine {
  std::string job_id;
  std::string job_name;
  std::string run_id;
  std::string script_path;
  std::string script_checksum;
  std::optional<int> local_array_index;
  WallTime end_time{};
  bool is_sister = false;
  bool is_memory_failure = false;
  bool has_problem_size = false;
  Bytes peak_rss;
  Bytes peak_process_vmem;

  std::size_t file_index = 0;
  std::size_t offset = 0;
  std::size_t length = 0;
};

class LedgerIndex {
 public:
  /// Indexes *.jsonl at any depth of `directories`; only lines that contain `required_text`. What
  /// cannot be read or parsed is skipped.
  explicit LedgerIndex(const std::vector<std::filesystem::path>& directories,
                       std::string_view required_text = {});

  /// By file name, then offset.
  const std::vector<IndexedLine>& get_lines() const { return lines_; }

  /// Throws Error.
  std::string read_line(const IndexedLine& line) const;

 private:
  std::vector<std::string> files_;
  std::vector<IndexedLine> lines_;
};

}  // namespace pbsmem

// Splits a file or a pipe into entries, a block at a time.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.hpp"

namespace pbsmem::summary {

/// simdjson may read this many bytes past the end of an entry.
constexpr std::size_t kEntryPadding = 64;

/// The whole of a record's file. Elsewhere a line, or an indented record from a line with only "{"
/// to a "}" in the first column.
struct EntryText {
  std::string_view text;
  std::int64_t line_number = 0;
};

/// Reused, so that its buffer stays in the processor's cache.
struct InputBlock {
  std::string buffer;
  std::vector<EntryText> entries;           ///< views of `buffer`
  std::optional<std::int64_t> file_offset;  ///< of `buffer`; absent unless it can be read again
};

class BlockReader {
 public:
  /// "-" is standard input. Throws Error.
  explicit BlockReader(const std::string& path);

  /// False at the end. Throws Error if reading fails or an entry exceeds kMaxRecordText.
  bool read_block(InputBlock& block);

  /// Reads the `size` bytes at `offset` of a regular file into `buffer`, with their padding.
  std::string_view read_entry(std::int64_t offset, std::size_t size, std::string& buffer);

 private:
  std::size_t fill_buffer(std::string& buffer, std::size_t size);
  std::size_t split_entries(std::string_view text, std::vector<EntryText>& entries);

  std::string name_;
  bool is_single_entry_;
  Fd file_;                                  ///< closed at the end of the input
  std::optional<std::int64_t> file_offset_;  ///< of `partial_entry_`, in a named regular file
  std::string partial_entry_;                ///< what followed the previous block's last entry
  std::int64_t line_number_ = 1;
};

/// The path, or "standard input".
std::string get_input_name(const std::string& path);

}  // namespace pbsmem::summary

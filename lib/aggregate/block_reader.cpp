#include "aggregate/block_reader.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "aggregate/inputs.hpp"
#include "base/error.hpp"
#include "base/text.hpp"
#include "codec/record_json.hpp"

namespace pbsmem::summary {
namespace {

constexpr std::size_t kBlockSize = (128_KiB).count();
constexpr std::size_t kMaxEntrySize = kMaxRecordText.count();

}  // namespace

std::string get_input_name(const std::string& path) {
  return path == "-" ? "standard input" : path;
}

BlockReader::BlockReader(const std::string& path)
    : name_(get_input_name(path)),
      is_single_entry_(is_record_file(path)),
      file_(path == "-" ? Fd(dup(STDIN_FILENO)) : open_file(path, O_RDONLY)) {
  if (!file_) throw_errno(name_);
  struct stat status{};
  if (path != "-" && fstat(file_.get(), &status) == 0 && S_ISREG(status.st_mode)) file_offset_ = 0;
}

std::string_view BlockReader::read_entry(std::int64_t offset, std::size_t size,
                                         std::string& buffer) {
  buffer.assign(size + kEntryPadding, '\n');
  const ssize_t count = TEMP_FAILURE_RETRY(pread(file_.get(), buffer.data(), size, offset));
  if (count < 0) throw_errno(name_);
  return {buffer.data(), static_cast<std::size_t>(count)};
}

bool BlockReader::read_block(InputBlock& block) {
  block.entries.clear();
  while (file_ && block.entries.empty()) {
    if (partial_entry_.size() > kMaxEntrySize) {
      throw Error(fmt::format("{}:{}: longer than the limit of {} for one record", name_,
                              line_number_, format_bytes(kMaxRecordText)));
    }
    // Doubling keeps the time to search a long entry linear.
    const std::size_t capacity =
        std::clamp(partial_entry_.size() * 2, kBlockSize, kMaxEntrySize + 1);
    const std::size_t size = fill_buffer(block.buffer, capacity);
    const std::size_t consumed = split_entries({block.buffer.data(), size}, block.entries);
    partial_entry_.assign(block.buffer, consumed, size - consumed);
    block.file_offset = file_offset_;
    if (file_offset_) *file_offset_ += static_cast<std::int64_t>(consumed);
  }
  return !block.entries.empty();
}

std::size_t BlockReader::fill_buffer(std::string& buffer, std::size_t size) {
  if (buffer.size() < size + kEntryPadding) buffer.resize(size + kEntryPadding);
  std::size_t offset = partial_entry_.copy(buffer.data(), size);
  while (file_ && offset < size) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file_.get(), &buffer[offset], size - offset));
    if (count < 0) throw_errno(name_);
    if (count == 0) file_.reset();
    offset += count;
  }
  // simdjson inspects the byte after a truncated entry, which must not be a stale token.
  buffer[offset] = '\n';
  return offset;
}

/// Returns the size of the prefix of `text` that holds complete entries.
std::size_t BlockReader::split_entries(std::string_view text, std::vector<EntryText>& entries) {
  const bool is_last_block = !file_;
  if (is_single_entry_) {
    if (is_last_block) entries.push_back({strip_byte_order_mark(text), line_number_});
    return is_last_block ? text.size() : 0;
  }
  std::string_view rest = is_last_block ? text : text.substr(0, text.rfind('\n') + 1);
  while (!rest.empty()) {
    const char* const start = rest.data();
    // Concatenated files have a byte-order mark at each boundary.
    std::string_view entry = strip_byte_order_mark(consume_token(rest, '\n'));
    std::int64_t line_count = 1;
    const std::string_view trimmed = trim_whitespace(entry);
    if (entry.starts_with('{') && trimmed == "{") {
      // A truncated record ends where the next one starts.
      bool is_closed = false;
      for (; !is_closed && !rest.empty() && !strip_byte_order_mark(rest).starts_with('{');
           ++line_count) {
        const std::string_view line = consume_token(rest, '\n');
        is_closed = line.starts_with('}');
        entry = {entry.data(), line.data() + line.size()};
      }
      if (!is_closed && rest.empty() && !is_last_block) return start - text.data();
    }
    if (!trimmed.empty()) entries.push_back({entry, line_number_});
    line_number_ += line_count;
  }
  return rest.data() - text.data();
}

}  // namespace pbsmem::summary

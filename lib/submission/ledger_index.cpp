#include "submission/ledger_index.hpp"

#include <fcntl.h>
#include <simdjson.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <future>
#include <ranges>

#include "base/error.hpp"
#include "base/file.hpp"
#include "base/text.hpp"
#include "base/text_encoding.hpp"
#include "model/record_queries.hpp"

namespace pbsmem {
namespace {

/// A history has a file for each node and month, and NFS takes a round trip to open each.
constexpr std::size_t kIndexThreadCount = 4;
constexpr std::size_t kIndexBlockSize = 256 << 10;
constexpr std::size_t kMaxIndexedLineLength = 16 << 20;

std::string_view get_string_or_empty(simdjson::ondemand::value value) {
  std::string_view text;
  return value.get(text) == simdjson::SUCCESS ? text : std::string_view();
}

Bytes get_size_or_zero(simdjson::ondemand::value value) {
  std::int64_t count = 0;
  return Bytes(value.get(count) == simdjson::SUCCESS ? count : 0);
}

/// `text` is followed by SIMDJSON_PADDING readable bytes.
std::optional<IndexedLine> parse_index_fields(simdjson::ondemand::parser& parser,
                                              std::string_view text) {
  simdjson::ondemand::document document;
  simdjson::ondemand::object object;
  if (parser.iterate(text.data(), text.size(), text.size() + simdjson::SIMDJSON_PADDING)
              .get(document) != simdjson::SUCCESS ||
      document.get(object) != simdjson::SUCCESS) {
    return {};
  }
  IndexedLine line;
  for (auto result : object) {
    simdjson::ondemand::field field;
    if (std::move(result).get(field) != simdjson::SUCCESS) return {};
    const simdjson::ondemand::raw_json_string key = field.key();
    const auto is_named = [&key](std::string_view name) {
      return *key.raw() == name.front() && key.unsafe_is_equal(name);
    };
    simdjson::ondemand::value& value = field.value();
    if (is_named("job_id")) line.job_id = get_string_or_empty(value);
    if (is_named("job_name")) line.job_name = get_string_or_empty(value);
    if (is_named("run_id")) line.run_id = get_string_or_empty(value);
    if (is_named("script_path")) line.script_path = get_string_or_empty(value);
    if (is_named("script_checksum")) line.script_checksum = get_string_or_empty(value);
    if (is_named("local_array_index"))
      line.local_array_index = parse_number<int>(get_string_or_empty(value));
    if (is_named("role")) line.is_sister = get_string_or_empty(value) == "sister";
    if (is_named("peak_rss_bytes")) line.peak_rss = get_size_or_zero(value);
    if (is_named("peak_process_vmem_bytes")) line.peak_process_vmem = get_size_or_zero(value);
    if (is_named("problem_size")) line.has_problem_size = value.get_double().error() == 0;
    if (is_named("end_time")) {
      line.end_time = parse_rfc3339(get_string_or_empty(value)).value_or(WallTime());
    }
    if (is_named("verdict")) {
      line.is_memory_failure = is_memory_failure(
          parse_verdict(get_string_or_empty(value)).value_or(Verdict::unmeasured));
    }
  }
  if (line.job_id.empty()) return {};
  return line;
}

/// Reuses its parser and its buffer from file to file.
class FileIndexer {
 public:
  explicit FileIndexer(std::string_view required_text) : required_text_(required_text) {}

  void index_file(const std::string& path, std::size_t file_index) {
    const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
    std::size_t buffer_offset = 0;
    for (std::size_t kept_size = 0; kept_size < kMaxIndexedLineLength;) {
      buffer_.resize(
          std::max(buffer_.size(), kept_size + kIndexBlockSize + simdjson::SIMDJSON_PADDING));
      const ssize_t size = read(file.get(), buffer_.data() + kept_size, kIndexBlockSize);
      const std::string_view block(buffer_.data(), kept_size + std::max<ssize_t>(size, 0));
      const std::size_t complete_size = size > 0 ? block.rfind('\n') + 1 : block.size();
      index_lines(block.substr(0, complete_size), file_index, buffer_offset);
      if (size <= 0) return;
      kept_size = block.size() - complete_size;
      std::memmove(buffer_.data(), block.data() + complete_size, kept_size);
      buffer_offset += complete_size;
    }
  }

  std::vector<IndexedLine> take_lines() { return std::move(lines_); }

 private:
  void index_lines(std::string_view text, std::size_t file_index, std::size_t buffer_offset) {
    while (!text.empty()) {
      const std::string_view json = strip_byte_order_mark(consume_token(text, '\n'));
      if (memmem(json.data(), json.size(), required_text_.c_str(), required_text_.size()) ==
          nullptr) {
        continue;
      }
      if (auto line = parse_index_fields(parser_, json)) {
        line->file_index = file_index;
        line->offset = buffer_offset + (json.data() - buffer_.data());
        line->length = json.size();
        lines_.push_back(*std::move(line));
      }
    }
  }

  std::string required_text_;
  simdjson::ondemand::parser parser_;
  std::string buffer_;
  std::vector<IndexedLine> lines_;
};

std::vector<std::string> list_ledger_files(const std::vector<std::filesystem::path>& directories) {
  namespace fs = std::filesystem;
  std::vector<std::string> files;
  for (const fs::path& directory : directories) {
    std::error_code error;
    for (fs::recursive_directory_iterator entry(
             directory, fs::directory_options::skip_permission_denied, error);
         entry != fs::recursive_directory_iterator(); entry.increment(error)) {
      if (entry->path().native().ends_with(".jsonl") && entry->is_regular_file(error)) {
        files.push_back(entry->path());
      }
    }
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace

LedgerIndex::LedgerIndex(const std::vector<std::filesystem::path>& directories,
                         std::string_view required_text)
    : files_(list_ledger_files(directories)) {
  const auto index_range = [&](std::size_t begin, std::size_t end) {
    FileIndexer indexer(required_text);
    for (std::size_t index = begin; index < end; ++index) indexer.index_file(files_[index], index);
    return indexer.take_lines();
  };
  const std::size_t range_size = files_.size() / kIndexThreadCount + 1;
  std::vector<std::future<std::vector<IndexedLine>>> results;
  for (std::size_t begin = 0; begin < files_.size(); begin += range_size) {
    results.push_back(std::async(index_range, begin, std::min(begin + range_size, files_.size())));
  }
  for (auto& result : results) lines_.append_range(result.get() | std::views::as_rvalue);
}

std::string LedgerIndex::read_line(const IndexedLine& line) const {
  const std::string& path = files_.at(line.file_index);
  std::string text(line.length, '\0');
  if (pread(open_file(path, O_RDONLY).get(), text.data(), text.size(),
            static_cast<off_t>(line.offset)) < 0) {
    throw_errno(path);
  }
  return text;
}

}  // namespace pbsmem

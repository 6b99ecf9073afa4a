#include "aggregate/scan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <mutex>
#include <ranges>
#include <utility>

#include "aggregate/block_reader.hpp"
#include "aggregate/inputs.hpp"
#include "aggregate/parallel.hpp"
#include "aggregate/row_builder.hpp"

namespace pbsmem::summary {
namespace {

constexpr std::size_t kMaxErrorsPerFile = 5;

/// An entry that the filters reject. It is read again if another entry of its job passes them,
/// since the two may have to be merged.
struct DeferredEntry {
  std::int64_t offset = 0;
  std::uint32_t size = 0;
  std::uint32_t job_hash = 0;
};

/// An input that several threads take blocks from.
class SharedInput {
 public:
  explicit SharedInput(InputFile file) : file_(std::move(file)) {}

  const InputFile& get_file() const { return file_; }

  bool read_block(InputBlock& block) {
    const std::scoped_lock lock(mutex_);
    try {
      if (!is_finished_ && !reader_) reader_ = std::make_unique<BlockReader>(file_.path);
      is_finished_ = is_finished_ || !reader_->read_block(block);
    } catch (const Error& error) {
      read_error_ = error.what();
      is_finished_ = true;
    }
    if (is_finished_) reader_.reset();
    return !is_finished_;
  }

  void defer_entries(std::vector<DeferredEntry> entries) {
    const std::scoped_lock lock(mutex_);
    deferred_entries_.push_back(std::move(entries));
  }
  // Call these once the input has been read.
  bool has_deferred_entries() const { return !deferred_entries_.empty(); }
  auto get_deferred_entries() const { return deferred_entries_ | std::views::join; }
  void record_read_error(const Error& error) { read_error_ = error.what(); }

  void record_skipped_line(LineError error) {
    const std::scoped_lock lock(mutex_);
    ++skipped_.count;
    std::vector<LineError>& errors = skipped_.first_errors;
    errors.insert(std::ranges::upper_bound(errors, error), std::move(error));
    if (errors.size() > kMaxErrorsPerFile) errors.pop_back();
  }

  /// Earlier blocks are already with other threads, so the first such line is still found.
  void record_fatal_error(LineError error) {
    const std::scoped_lock lock(mutex_);
    if (!fatal_error_ || error < *fatal_error_) fatal_error_ = std::move(error);
    is_finished_ = true;
  }

  /// Call it once the threads have ended.
  void report_errors(Dataset& dataset) {
    skipped_.file = get_input_name(file_.path);
    if (fatal_error_) {
      throw Error(
          fmt::format("{}:{}: {}", skipped_.file, fatal_error_->first, fatal_error_->second));
    }
    if (read_error_ && file_.is_argument) throw Error(*read_error_);
    if (read_error_) dataset.read_errors.push_back(*read_error_);
    if (skipped_.count > 0) dataset.skipped_lines.push_back(std::move(skipped_));
  }

 private:
  InputFile file_;
  std::mutex mutex_;
  std::unique_ptr<BlockReader> reader_;
  bool is_finished_ = false;
  std::vector<std::vector<DeferredEntry>> deferred_entries_;  ///< by block
  SkippedLines skipped_;
  std::optional<LineError> fatal_error_;
  std::optional<std::string> read_error_;
};

/// Converts inputs to the rows of one partition, on one thread at a time.
class InputScanner {
 public:
  InputScanner(const Query& query, Dataset& dataset, RowPartition& partition)
      : needs_all_rows_(query.is_for_page), parser_(query), builder_(query, dataset, partition) {}

  std::int64_t get_entry_count() const { return entry_count_; }

  void scan_input(SharedInput& input) {
    while (input.read_block(block_)) {
      for (const auto& [text, line_number] : block_.entries) {
        try {
          scan_entry(input.get_file().format, text);
        } catch (const NewerFormatError& error) {
          input.record_fatal_error({line_number, error.what()});
        } catch (const Error& error) {
          input.record_skipped_line({line_number, error.what()});
        }
      }
      if (!deferred_entries_.empty()) input.defer_entries(deferred_entries_);
      deferred_entries_.clear();
    }
  }

  /// Appends the rows of the deferred entries whose job is in `jobs`. Throws Error.
  void scan_deferred_entries(const SharedInput& input, const JobHashSet& jobs) {
    const InputFile& file = input.get_file();
    std::optional<BlockReader> reader;
    for (const auto& [offset, size, job_hash] : input.get_deferred_entries()) {
      if (!jobs.may_contain_hash(job_hash)) continue;
      if (!reader) reader.emplace(file.path);
      const std::string_view text = reader->read_entry(offset, size, block_.buffer);
      try {
        const LedgerEntry* entry = parse_entry(file.format, text);
        if (entry == nullptr || get_job_hash(*entry) != job_hash) throw Error("another entry");
        builder_.append_rows(*entry);
      } catch (const Error& error) {
        throw Error(fmt::format("{}: changed while it was read; at byte {}: {}", file.path, offset,
                                error.what()));
      }
    }
  }

 private:
  static std::uint32_t get_job_hash(const LedgerEntry& entry) {
    return hash_job_number(get_job_number(entry.record.run_id));
  }

  const LedgerEntry* parse_entry(InputFormat format, std::string_view text) {
    return format == InputFormat::json ? &parser_.parse_json(text) : parser_.parse_accounting(text);
  }

  void scan_entry(InputFormat format, std::string_view text) {
    const LedgerEntry* entry = parse_entry(format, text);
    if (entry == nullptr) return;
    ++entry_count_;
    if (needs_all_rows_ || !block_.file_offset || builder_.may_select_run(*entry)) {
      builder_.append_rows(*entry);
      return;
    }
    deferred_entries_.push_back({*block_.file_offset + (text.data() - block_.buffer.data()),
                                 static_cast<std::uint32_t>(text.size()), get_job_hash(*entry)});
  }

  bool needs_all_rows_;  ///< the page also reads the runs before its period
  EntryParser parser_;
  RowBuilder builder_;
  InputBlock block_;
  std::vector<DeferredEntry> deferred_entries_;  ///< of `block_`
  std::int64_t entry_count_ = 0;
};

/// False if a size is unknown, as that of a pipe is.
bool is_small_input(const std::deque<SharedInput>& inputs) {
  std::uintmax_t remaining_size = (512_KiB).count();
  return std::ranges::all_of(inputs, [&](const SharedInput& input) {
    std::error_code error;
    const std::uintmax_t size = std::filesystem::file_size(input.get_file().path, error);
    return !error && size <= std::exchange(remaining_size, remaining_size - size);
  });
}

using ScannerList = std::vector<std::unique_ptr<InputScanner>>;

void scan_entries_of_selected_jobs(const Dataset& dataset, const ScannerList& scanners,
                                   std::deque<SharedInput>& inputs) {
  if (std::ranges::none_of(inputs, &SharedInput::has_deferred_entries)) return;
  // A false positive costs the time of about three entries.
  JobHashSet jobs(dataset.count_rows() * 64);
  for (const RowPartition& partition : dataset.partitions) {
    for (const std::uint32_t hash : partition.job_hashes) jobs.insert_hash(hash);
  }
  std::atomic<std::size_t> next_input = 0;
  run_tasks_in_parallel(scanners.size(), [&](std::size_t thread_index) {
    for (std::size_t index = next_input++; index < inputs.size(); index = next_input++) {
      try {
        scanners[thread_index]->scan_deferred_entries(inputs[index], jobs);
      } catch (const Error& error) {
        inputs[index].record_read_error(error);
      }
    }
  });
}

}  // namespace

std::unique_ptr<Dataset> scan_inputs(const Query& query) {
  auto dataset = std::make_unique<Dataset>();
  std::deque<SharedInput> inputs;
  const auto add_inputs = [&](const std::vector<std::string>& paths, InputFormat format) {
    for (InputFile& file : find_input_files(paths, format, dataset->read_errors)) {
      inputs.emplace_back(std::move(file));
    }
  };
  add_inputs(query.paths, InputFormat::json);
  add_inputs(query.accounting_paths, InputFormat::accounting);
  if (inputs.empty()) return dataset;

  set_single_threaded(is_small_input(inputs));
  std::atomic<std::size_t> next_input = 0;
  dataset->partitions.resize(get_thread_count());
  ScannerList scanners(dataset->partitions.size());
  run_tasks_in_parallel(scanners.size(), [&](std::size_t thread_index) {
    auto& scanner = scanners[thread_index];
    scanner = std::make_unique<InputScanner>(query, *dataset, dataset->partitions[thread_index]);
    for (std::size_t index = next_input++; index < inputs.size(); index = next_input++) {
      scanner->scan_input(inputs[index]);
    }
    // Shares the files that other threads are still reading.
    for (SharedInput& input : inputs) scanner->scan_input(input);
  });
  scan_entries_of_selected_jobs(*dataset, scanners, inputs);

  dataset->strings.release_index();
  for (const auto& scanner : scanners) dataset->entry_count += scanner->get_entry_count();
  for (SharedInput& input : inputs) input.report_errors(*dataset);
  std::ranges::sort(dataset->read_errors);
  return dataset;
}

}  // namespace pbsmem::summary

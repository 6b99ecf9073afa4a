// Everything that was read from a summary's inputs.
#pragma once

#include <bit>
#include <boost/container/deque.hpp>
#include <cstdint>
#include <deque>
#include <memory_resource>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "aggregate/huge_page_resource.hpp"
#include "aggregate/node_row.hpp"

namespace pbsmem::summary {

/// A line number and a message.
using LineError = std::pair<std::int64_t, std::string>;

/// The invalid entries of one file.
struct SkippedLines {
  std::string file;
  std::int64_t count = 0;
  std::vector<LineError> first_errors;
};

/// A set of hashes of job numbers, with false positives: a Bloom filter with one hash function.
class JobHashSet {
 public:
  explicit JobHashSet(std::size_t min_bit_count)
      : words_(std::bit_ceil(min_bit_count / 64)), mask_(words_.size() - 1) {}

  void insert_hash(std::uint32_t hash) { words_[hash / 64 & mask_] |= 1ULL << hash % 64; }
  bool may_contain_hash(std::uint32_t hash) const {
    return (words_[hash / 64 & mask_] >> hash % 64 & 1) != 0;
  }
  /// For a caller that is at `index` of `hashes`. A set for millions of rows exceeds the caches.
  void prefetch_ahead(std::span<const std::uint32_t> hashes, std::size_t index) const {
    if (index + 32 < hashes.size()) __builtin_prefetch(&words_[hashes[index + 32] / 64 & mask_]);
  }

 private:
  std::vector<std::uint64_t> words_;
  std::size_t mask_;
};

/// std::deque has blocks of five rows, whose index would take 5 bytes for each row.
using RowDeque =
    boost::container::deque<NodeRow, std::pmr::polymorphic_allocator<NodeRow>,
                            boost::container::deque_options_t<boost::container::block_size<512>>>;

/// What one thread read. The alignment prevents false sharing with the next thread's.
struct alignas(128) RowPartition {
  HugePageResource huge_pages;
  std::pmr::monotonic_buffer_resource arena{&huge_pages};  ///< also holds the rows' ids
  RowDeque rows{RowDeque::allocator_type(&arena)};
  std::vector<std::uint32_t> job_hashes;  ///< of each row's job number, until runs are merged
};

struct Dataset {
  StringInterner strings;
  /// By id, each string's position in natural order. Empty unless the first key is stored.
  std::vector<std::uint32_t> string_ranks;
  ValueInterner<Allocation> allocations;
  ValueInterner<JobLabels> labels;
  std::deque<RowPartition> partitions;
  std::int64_t entry_count = 0;             ///< includes those that the filters left without a row
  std::vector<SkippedLines> skipped_lines;  ///< in order of file
  std::vector<std::string> read_errors;     ///< each as "PATH: cause", sorted

  std::size_t count_rows() const {
    std::size_t row_count = 0;
    for (const RowPartition& partition : partitions) row_count += partition.rows.size();
    return row_count;
  }
  std::string get_run_id(const NodeRow& row) const {
    return insert_server(row.get_short_run_id(), row);
  }
  std::string get_job_id(const NodeRow& row) const {
    const std::string_view job_id = row.get_short_job_id();
    return row.has_separate_job_id ? std::string(job_id) : insert_server(job_id, row);
  }

 private:
  std::string insert_server(std::string_view short_id, const NodeRow& row) const {
    const std::string_view server = strings[labels[row.labels].server];
    std::string id;
    id.reserve(short_id.size() + server.size());
    const std::size_t offset = row.ids->server_offset;
    id.append(short_id.substr(0, offset)).append(server).append(short_id.substr(offset));
    return id;
  }
};

}  // namespace pbsmem::summary

// Converts parsed entries to rows.
#pragma once

#include <optional>

#include "aggregate/dataset.hpp"
#include "aggregate/query.hpp"

namespace pbsmem::summary {

/// "52[7]" for "52[7].head" and for "52[7].head+1799089200".
std::string_view get_job_number(std::string_view id);
std::uint32_t hash_job_number(std::string_view job_number);

/// For one thread.
class RowBuilder {
 public:
  RowBuilder(const Query& query, Dataset& dataset, RowPartition& partition);

  /// Appends a row for each node of `entry` to the partition.
  void append_rows(const LedgerEntry& entry);

  /// Whether `entry` passes the filters. A run is selected only if one of its entries does.
  bool may_select_run(const LedgerEntry& entry) const;

 private:
  bool matches_job_filter(const LedgerEntry& entry) const;
  bool matches_node_filter(const NodeReport& node) const;
  StringId intern_string(std::string_view text);
  void store_ids(NodeRow& row, const Record& record, std::string_view server);
  LabelsId intern_labels(const Record& record, std::string_view server);
  void set_job_fields(NodeRow& row, const LedgerEntry& entry, std::string_view server);

  const JobFilter& filter_;
  const TimeRange& period_;
  bool has_filter_;
  bool needs_sizing_;
  RowPartition& partition_;
  StringInterner::InternCache strings_;
  ValueInterner<JobLabels>::InternCache labels_;
  ValueInterner<Allocation>::InternCache allocations_;
  std::optional<PolicySimulator> simulator_;
};

}  // namespace pbsmem::summary

// JSON serialization of records, ledger lines and node reports.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "model/record.hpp"

namespace pbsmem {

/// Input size limits. A node report with a full timeline is about 100 KiB.
constexpr Bytes kMaxRecordText = 256_MiB;
constexpr Bytes kMaxNodeText = 1_MiB;

/// Invalid UTF-8 becomes U+FFFD; every other value round-trips exactly.
std::string serialize_record(const Record& record);

/// Throws Error that names the cause: invalid JSON, a missing field, a newer format, or nesting.
Record parse_record(std::string_view text);

/// The ledger line of `record.nodes[node_index]`, with its newline. The verdict, the advice and the
/// exit status are null unless `node_index` is 0.
std::string serialize_ledger_line(const Record& record, std::size_t node_index);

struct LedgerLine {
  Record record;  ///< `nodes`, `peaks` and `limits` describe only the node that wrote the line
  NodeRole role = NodeRole::first;
  std::optional<int> node_count;  ///< of the whole job
};
/// Throws Error.
LedgerLine parse_ledger_line(std::string_view text);

/// One line, without a newline.
std::string serialize_node_report(const NodeReport& node);
/// Validates sizes and counts, since a user can edit `text`. Throws Error.
NodeReport parse_node_report(std::string_view text);

}  // namespace pbsmem

// Parses ledger lines, records and accounting records into what a summary reads of them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "base/error.hpp"
#include "model/record.hpp"

namespace pbsmem::summary {

/// The longest job id or run id, in bytes.
constexpr std::size_t kMaxIdSize = 65535;

/// In order of increasing authority.
enum class EntrySource : std::uint8_t { accounting, record, ledger };

struct Query;

struct LedgerEntry {
  Record record;                      ///< only the members that a summary reads are set
  std::span<const NodeReport> nodes;  ///< instead of record.nodes; a ledger line has one
  EntrySource source = EntrySource::ledger;
  NodeRole role = NodeRole::first;  ///< of nodes[0]
  int node_count = 1;               ///< of the job
  bool has_verdict = false;
};

/// The text is pbsmem's, but in a format that this version would misread.
class NewerFormatError : public Error {
  using Error::Error;
};

/// A result is valid until the next call. For invalid text, each method throws Error.
class EntryParser {
 public:
  /// Skips the JSON fields that `query` does not need.
  explicit EntryParser(const Query& query);
  ~EntryParser();

  /// `text` is followed by a newline and kEntryPadding readable bytes.
  const LedgerEntry& parse_json(std::string_view text);
  /// Null for a record that does not end a run.
  const LedgerEntry* parse_accounting(std::string_view line);

 private:
  class JsonDecoder;

  LedgerEntry json_entry_;
  LedgerEntry accounting_entry_;
  std::unique_ptr<JsonDecoder> decoder_;
};

}  // namespace pbsmem::summary

// The node's ledger, LEDGER_DIR/NODE-YYYY-MM.jsonl, and the local spool for lines that could not
// be appended to it. Ledger access can block on a shared file system. All functions throw Error.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "config/config.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// NODE-YYYY-MM.jsonl, for the record's first node.
std::string format_ledger_file_name(const Record& record, WallTime time);

/// Calls `make_lines` with the file locked, and appends its result.
void append_lines_under_lock(const std::filesystem::path& path, SyncMode sync,
                             const std::function<std::string()>& make_lines);

enum class DuplicateCheck { no, yes };

/// Appends `line`, from serialize_ledger_line(), and syncs the file. With DuplicateCheck::yes it
/// first reads the file, and appends nothing if the same run is in it.
void append_to_ledger(const Config& config, const std::string& line, DuplicateCheck check);

/// Whether the spool or the ledger has a line for the same run as `line`.
bool is_run_recorded(const Config& config, const std::string& line);

void spool_ledger_line(const std::filesystem::path& state_directory, const std::string& line);
std::size_t count_spooled_ledger_lines(const std::filesystem::path& state_directory);

/// Moves each spooled line to the ledger that `config_file` now names for its job, exactly once. A
/// line stays spooled while its ledger is unwritable. Returns at once if another replay is running.
/// Returns messages to log.
std::vector<std::string> replay_ledger_spool(const std::filesystem::path& state_directory,
                                             const ConfigFile& config_file);

}  // namespace pbsmem

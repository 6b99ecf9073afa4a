// Searches a job's output for messages about memory. Call it as the job's user.
#pragma once

#include <vector>

#include "base/time.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// What is searched first in each file: a runtime fails to start at the head, and a job dies at
/// the tail.
constexpr Bytes kSearchedHead = 64_KiB;
constexpr Bytes kSearchedTail = 256_KiB;

enum class ScanExtent { ends, whole };

/// Adds to `node.log_matches`, up to a fixed number, and sets `node.output_read`.
void add_log_matches(NodeReport& node, std::vector<LogMatch> matches);

/// Searches both ends of every file, and then, if `extent` is whole, the rest until `deadline`.
void scan_output_files(NodeReport& node, const std::vector<OutputFile>& outputs,
                       ScanExtent extent = ScanExtent::whole,
                       Deadline deadline = Clock::now() + 500ms);

}  // namespace pbsmem

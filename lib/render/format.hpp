// Phrases that the sentences and the tables share. All are printable ASCII.
#pragma once

#include <string>
#include <vector>

#include "base/text.hpp"
#include "model/diagnosis.hpp"

namespace pbsmem {

/// "a", "a and b", "a, b, c and 7 more".
std::string format_name_list(const std::vector<std::string>& names);

/// "93%", rounded down.
std::string format_percent(Bytes size, Bytes total);

/// "SIGSEGV".
std::string get_signal_name(int signal);

/// " on node07" for a job of several nodes, and otherwise nothing.
std::string format_node_suffix(const Record& record, const NodeReport& node);

/// "2.6 GiB", "at least 2.6 GiB" or "not measured".
std::string format_peak(const Peaks& peaks);
/// "peaked at 2.0 GiB", or "reached at least 2.0 GiB".
std::string format_peak_phrase(const Peaks& peaks);
/// The label at `fraction` of an axis that ends at `end`.
std::string format_axis_time(Seconds end, double fraction);

/// "pvmem=3gb".
std::string format_resource(std::string_view resource, Bytes size);
/// "pvmem=3gb", or "3.0 GiB (ulimit -v)".
std::string format_limit(const LimitUsage& usage);
/// "2.8 GiB mapped" or "a data segment of 2.8 GiB".
std::string format_limit_usage(const LimitUsage& usage);
/// "a process" for an empty name.
std::string format_program_name(std::string_view program);

}  // namespace pbsmem

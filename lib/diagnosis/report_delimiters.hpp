// The text that identifies a report in a job's log, so that a later run does not match it.
#pragma once

#include <string_view>

namespace pbsmem {

inline constexpr std::string_view kReportTitle = " Memory report: ";
inline constexpr std::string_view kReportEnd =
    "================================================================================";

/// A quoted message takes one line, and the next names its file.
inline constexpr std::string_view kQuoteStart = "Evidence     \"";
inline constexpr std::string_view kQuoteSource = "             found in ";

/// Follows "out of memory" in a verdict, which would otherwise match.
inline constexpr std::string_view kReachedLimit = " reached the per-process limit";

}  // namespace pbsmem

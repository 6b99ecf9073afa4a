// What `pbsmem check` reports.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace pbsmem {

enum class FindingSeverity {
  warning,
  error,  ///< the job would be refused, never start, or die
};

struct JobFinding {
  std::string_view code;
  FindingSeverity severity = FindingSeverity::warning;
  std::string text;
  std::optional<int> line;  ///< of the script
};

}  // namespace pbsmem

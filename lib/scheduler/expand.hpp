// Torque's expansion of the variables in an output path. Pure.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "model/job.hpp"

namespace pbsmem {

/// The subset of wordexp that paths use: $NAME, ${NAME}, a leading ~, quotes and backslashes.
/// Nothing for an unknown variable, an open quote, any other use of $ or an overlong result.
std::optional<std::string> expand_path(std::string_view path, const Job& job,
                                       const std::string& home);

}  // namespace pbsmem

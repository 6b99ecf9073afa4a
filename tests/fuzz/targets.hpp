// One fuzz target for each parser. A target may throw Error, which is how a parser refuses its
// input; any other exception, a crash or a broken promise is a fault.
#pragma once

#include <map>
#include <string_view>

namespace pbsmem::fuzz {

using FuzzTarget = void (*)(std::string_view input);

/// By the name of its directory in corpus/.
const std::map<std::string_view, FuzzTarget>& get_targets();

/// Runs the target and lets only its faults escape.
void run_target(FuzzTarget target, std::string_view input);

}  // namespace pbsmem::fuzz

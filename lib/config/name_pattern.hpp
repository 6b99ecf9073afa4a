// The patterns in the configuration's section headers.
#pragma once

#include <string_view>

namespace pbsmem {

/// A shell pattern in which a list of numbers in brackets, as in node[01-16,20], stands for those
/// numbers. No pattern matches an empty name.
bool matches_name_pattern(std::string_view pattern, std::string_view name);

/// Likewise, in any letter case, and with or without the node's domain.
bool matches_node_pattern(std::string_view pattern, std::string_view node);

/// False for a list of names, which would match nothing.
bool is_single_pattern(std::string_view text);

}  // namespace pbsmem

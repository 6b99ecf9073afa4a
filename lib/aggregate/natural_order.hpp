// Orders text by bytes, except that numbers compare by value: "3[2]" precedes "3[10]".
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <vector>

#include "aggregate/interner.hpp"

namespace pbsmem::summary {

std::strong_ordering compare_in_natural_order(std::string_view left, std::string_view right);

/// By id, each string's index in natural order. The empty string, an unknown key, comes last.
std::vector<std::uint32_t> rank_strings(const ValueInterner<std::string_view>& strings);

}  // namespace pbsmem::summary

// Writing a request as a person would type it.
#pragma once

#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace pbsmem {

/// The nearest round size, such as 350mb, 1500mb or 6gb, on that side of `size`.
Bytes round_size_up(Bytes size);
Bytes round_size_down(Bytes size);
Bytes round_up_to_mib(Bytes size);
Bytes round_down_to_mib(Bytes size);

/// Sets key=value in one chunk of a nodes= or select= value, and keeps its other fields: hosts,
/// properties, GPUs and "#excl".
std::string set_chunk_field(std::string_view chunk, std::string_view key, std::string_view value);

}  // namespace pbsmem

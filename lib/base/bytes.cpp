#include "base/bytes.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

namespace pbsmem {

std::string format_bytes(Bytes size) {
  static constexpr std::array<std::string_view, 7> kUnits{"B",   "KiB", "MiB", "GiB",
                                                          "TiB", "PiB", "EiB"};
  constexpr std::size_t kFirstWithDecimal = 3;
  auto value = static_cast<double>(size.count());
  std::size_t unit = 0;
  for (; value >= 1023.5; ++unit) value /= 1024;
  // Scaling by 10 is exact for any real size, and fmt 9 is slow at a fixed precision.
  const auto tenths = static_cast<std::int64_t>(std::rint(value * 10));
  std::array<char, 32> text;
  char* const end =
      unit < kFirstWithDecimal
          ? fmt::format_to(text.data(), FMT_COMPILE("{} "),
                           static_cast<std::int64_t>(std::rint(value)))
          : fmt::format_to(text.data(), FMT_COMPILE("{}.{} "), tenths / 10, tenths % 10);
  return {text.data(), std::ranges::copy(kUnits.at(unit), end).out};
}

Bytes add_bytes_saturating(Bytes one, Bytes other) { return std::min(one + other, kMaxSize); }

Bytes multiply_bytes_saturating(Bytes size, double factor) {
  return size > 0_B && factor >= kMaxSize / size ? kMaxSize : size.scale_bytes(factor);
}

}  // namespace pbsmem

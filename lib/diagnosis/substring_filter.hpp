// A fast search for any of many short strings. Pure.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace pbsmem {

/// Searches by a window of kWindowLength bytes from each string. It has rare false positives, and
/// no false negatives.
class SubstringFilter {
 public:
  static constexpr std::size_t kWindowLength = 6;

  /// `text` has at least kWindowLength bytes.
  void add_string(std::string_view text);
  /// The offset of the first window in `text`, or `text.size()`.
  std::size_t find_candidate(std::string_view text) const;

 private:
  /// By hash. Bit N: a window has these four bytes at offset N.
  std::array<std::uint8_t, 1 << 16> offset_masks_{};
};

}  // namespace pbsmem

#include "diagnosis/substring_filter.hpp"

#include <algorithm>
#include <cstring>

namespace pbsmem {
namespace {

constexpr std::size_t kGramLength = 4;
/// Every window contains a whole 4-gram at a multiple of this offset.
constexpr std::size_t kGramStride = SubstringFilter::kWindowLength - kGramLength + 1;

std::size_t hash_gram(const char* text) {
  std::uint32_t gram = 0;
  std::memcpy(&gram, text, kGramLength);
  return (gram * 2654435761U) >> 16;
}

}  // namespace

void SubstringFilter::add_string(std::string_view text) {
  // A window across two words is rarer in a log than one within a word, such as "memory".
  if (const std::size_t space = text.rfind(' ', text.size() - 2); space != std::string_view::npos) {
    text.remove_prefix(std::min(std::max<std::size_t>(space, 2) - 2, text.size() - kWindowLength));
  }
  for (std::size_t offset = 0; offset < kGramStride; ++offset) {
    offset_masks_[hash_gram(&text[offset])] |= static_cast<std::uint8_t>(1 << offset);
  }
}

std::size_t SubstringFilter::find_candidate(std::string_view text) const {
  const std::uint8_t* masks = offset_masks_.data();
  const auto get_mask = [masks, data = text.data()](std::size_t offset) {
    return masks[hash_gram(data + offset)];
  };
  for (std::size_t offset = 0; offset + kGramLength <= text.size(); offset += kGramStride) {
    const unsigned mask = get_mask(offset);
    if (mask == 0) [[likely]] {
      continue;
    }
    for (std::size_t start = offset - std::min(offset, kGramStride - 1); start <= offset; ++start) {
      if ((mask >> (offset - start) & 1) != 0 && start + kWindowLength <= text.size() &&
          (get_mask(start) & get_mask(start + 1) >> 1 & get_mask(start + 2) >> 2) != 0) {
        return start;
      }
    }
  }
  return text.size();
}

}  // namespace pbsmem

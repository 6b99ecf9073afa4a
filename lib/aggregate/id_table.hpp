// A hash table of consecutive 32-bit ids, whose values the caller stores.
#pragma once

#include <cstdint>
#include <cstring>
#include <functional>
#include <string_view>
#include <utility>
#include <vector>

namespace pbsmem::summary {

/// Combines `value` into `hash`, whose high bits are the well-distributed ones.
constexpr std::uint64_t combine_hash(std::uint64_t hash, std::uint64_t value) {
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return (hash ^ hash >> 29 ^ value) * kGoldenRatio;
}

/// std::hash takes three times as long for a name of up to 16 bytes.
inline std::uint64_t hash_text(std::string_view text) {
  const auto hash_ends = [text]<class Word>(Word first, Word last) {
    std::memcpy(&first, text.data(), sizeof first);
    std::memcpy(&last, text.data() + text.size() - sizeof last, sizeof last);
    return combine_hash(combine_hash(combine_hash(0, first), last), text.size());
  };
  if (text.size() < 4 || text.size() > 16) return std::hash<std::string_view>{}(text);
  return text.size() < 8 ? hash_ends(0U, 0U) : hash_ends(0ULL, 0ULL);
}

/// Open addressing: std::unordered_map takes 40 bytes and three cache misses for an entry, and
/// Boost 1.74 has no flat map.
class IdTable {
 public:
  /// The id for which `is_match(id)` holds, or else the next unused id, which it inserts.
  std::uint32_t find_or_insert_id(std::uint64_t hash, auto is_match) {
    if (std::size_t{id_count_} * 3 >= slots_.size() * 2) double_capacity();
    const auto tag = static_cast<std::uint32_t>(hash >> 32);
    HashSlot& slot = find_slot(tag, is_match);
    if (slot.id == kNoId) slot = {tag, id_count_++};
    return slot.id;
  }

 private:
  static constexpr std::uint32_t kNoId = UINT32_MAX;

  struct HashSlot {
    std::uint32_t tag = 0;
    std::uint32_t id = kNoId;
  };

  HashSlot& find_slot(std::uint32_t tag, auto is_match) {
    for (std::size_t index = tag * slots_.size() >> 32;; ++index) {
      HashSlot& slot = slots_[index & (slots_.size() - 1)];
      if (slot.id == kNoId || (slot.tag == tag && is_match(slot.id))) return slot;
    }
  }

  void double_capacity() {
    for (const HashSlot& slot : std::exchange(slots_, std::vector<HashSlot>(slots_.size() * 2))) {
      if (slot.id != kNoId) find_slot(slot.tag, [](std::uint32_t) { return false; }) = slot;
    }
  }

  std::vector<HashSlot> slots_ = std::vector<HashSlot>(64);
  std::uint32_t id_count_ = 0;
};

}  // namespace pbsmem::summary

// Memoizes a pure function for several threads, in bounded memory.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

namespace pbsmem {

/// Direct-mapped: a result replaces the one in its slot.
template <class Key, class Result>
class MemoCache {
 public:
  explicit MemoCache(std::size_t slot_count) : slots_(slot_count) {}

  /// `compute_result()` depends only on `key`, and `hash` has well-distributed high bits.
  Result get_result(const Key& key, std::uint64_t hash, auto compute_result) const {
    const std::size_t index = (hash >> 32) * slots_.size() >> 32;
    const std::scoped_lock lock(mutexes_[index % mutexes_.size()]);
    auto& slot = slots_[index];
    if (!slot || slot->first != key) slot.emplace(key, compute_result());
    return slot->second;
  }

 private:
  mutable std::vector<std::optional<std::pair<Key, Result>>> slots_;
  mutable std::vector<std::mutex> mutexes_ = std::vector<std::mutex>(1024);
};

}  // namespace pbsmem

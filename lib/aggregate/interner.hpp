// Stores each distinct value once, under a 32-bit id: users, nodes and requests repeat.
#pragma once

#include <concepts>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <memory>
#include <memory_resource>
#include <mutex>
#include <new>
#include <string_view>
#include <tuple>

#include "aggregate/id_table.hpp"

namespace pbsmem::summary {

/// For a std::string_view it owns the text.
template <class Value>
class ValueInterner {
 public:
  /// Ids depend on thread timing: compare them for equality, never for order. Id{} is Value{}.
  enum class Id : std::uint32_t {};

  /// One thread's access. It takes the lock only for a value that it has not seen recently.
  class InternCache {
   public:
    explicit InternCache(ValueInterner& interner) : interner_(interner) {
      if (!slots_) throw std::bad_alloc();
    }

    /// `key` is comparable with a Value, and convertible to one.
    Id intern_value(const auto& key, std::uint64_t hash) {
      HashSlot& slot = get_slot(hash);
      const auto tag = static_cast<std::uint32_t>(hash);
      if (slot.value == nullptr || slot.tag != tag || key != *slot.value) [[unlikely]] {
        fill_slot(slot, key, hash);
      }
      return slot.id;
    }

    /// A slot is rarely in the processor's cache, through which the input streams.
    void prefetch_slot(std::uint64_t hash) const { __builtin_prefetch(&get_slot(hash)); }

   private:
    static constexpr int kSlotBits = 15;

    struct HashSlot {
      const Value* value = nullptr;
      std::uint32_t tag = 0;
      Id id{};
    };

    HashSlot& get_slot(std::uint64_t hash) const { return slots_.get()[hash >> (64 - kSlotBits)]; }

    [[gnu::noinline]] void fill_slot(HashSlot& slot, const auto& key, std::uint64_t hash) {
      // The lock is held for less time than a futex call takes, so spin before blocking.
      std::unique_lock lock(interner_.mutex_, std::try_to_lock);
      for (int attempt = 0; !lock && attempt < 100; ++attempt) std::ignore = lock.try_lock();
      if (!lock) lock.lock();
      const Id id = interner_.find_or_insert_value(key, hash);
      slot = {&interner_[id], static_cast<std::uint32_t>(hash), id};
    }

    ValueInterner& interner_;
    /// calloc() touches no page, and a small input uses few.
    std::unique_ptr<HashSlot, decltype(&std::free)> slots_{
        static_cast<HashSlot*>(std::calloc(1 << kSlotBits, sizeof(HashSlot))), std::free};
  };

  // Not safe while an InternCache is in use.
  std::size_t count_values() const { return values_.size(); }
  const Value& operator[](Id id) const { return values_[static_cast<std::size_t>(id)]; }
  /// No value may be interned afterwards.
  void release_index() { ids_ = {}; }

 private:
  Id find_or_insert_value(const auto& key, std::uint64_t hash) {
    const auto is_match = [&](std::uint32_t index) { return key == values_[index + 1]; };
    const std::uint32_t id = ids_.find_or_insert_id(hash, is_match) + 1;
    if (id < values_.size()) return Id{id};
    if constexpr (std::same_as<Value, std::string_view>) {
      char* const text = static_cast<char*>(text_arena_.allocate(key.size(), 1));
      values_.emplace_back(text, key.copy(text, key.size()));
    } else {
      values_.emplace_back(key);
    }
    return Id{id};
  }

  std::mutex mutex_;
  std::pmr::monotonic_buffer_resource text_arena_;
  std::deque<Value> values_ = std::deque<Value>(1);
  IdTable ids_;
};

}  // namespace pbsmem::summary

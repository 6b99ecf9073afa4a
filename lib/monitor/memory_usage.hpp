// Memory by kind, and bounds on it.
#pragma once

#include <array>
#include <utility>

#include "base/bytes.hpp"

namespace pbsmem {

/// The difference between two figures near `size` that is worth work to resolve: half of the
/// 2% + 10 MiB that a report promises.
constexpr Bytes get_tolerance(Bytes size) { return size / 100 + 5_MiB; }

constexpr Bytes get_memory_increase(Bytes before, Bytes after) {
  return after > before ? after - before : 0_B;
}
constexpr Bytes get_absolute_difference(Bytes one, Bytes other) {
  return one > other ? one - other : other - one;
}

struct ByteBounds {
  Bytes low;
  Bytes high;

  ByteBounds operator+(ByteBounds other) const { return {low + other.low, high + other.high}; }
  Bytes get_bounds_width() const { return high - low; }
  bool operator==(const ByteBounds&) const = default;
};

enum class MemoryKind { anonymous, swapped, shared, huge, file };
constexpr std::array kMemoryKinds{MemoryKind::anonymous, MemoryKind::swapped, MemoryKind::shared,
                                  MemoryKind::huge, MemoryKind::file};

template <class Value>
class PerMemoryKind {
 public:
  Value& operator[](MemoryKind kind) { return values_[std::to_underlying(kind)]; }
  const Value& operator[](MemoryKind kind) const { return values_[std::to_underlying(kind)]; }
  bool operator==(const PerMemoryKind&) const = default;

  /// The kinds that a memory cgroup reports exactly.
  Value get_charged_size() const {
    return (*this)[MemoryKind::anonymous] + (*this)[MemoryKind::shared];
  }
  /// The other resident kinds: a mapped file is charged to its first reader, hugetlbfs to nobody.
  Value get_uncharged_size() const { return (*this)[MemoryKind::file] + (*this)[MemoryKind::huge]; }
  Value get_resident_size() const { return get_charged_size() + get_uncharged_size(); }
  /// Everything but mapped files, which the kernel can drop.
  Value get_unreclaimable_size() const {
    return get_charged_size() + (*this)[MemoryKind::huge] + (*this)[MemoryKind::swapped];
  }

 private:
  std::array<Value, kMemoryKinds.size()> values_{};
};

using MemoryUsage = PerMemoryKind<Bytes>;
using MemoryBounds = PerMemoryKind<ByteBounds>;

}  // namespace pbsmem

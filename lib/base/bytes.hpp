// An amount of memory.
#pragma once

#include <compare>
#include <cstdint>
#include <string>

namespace pbsmem {

/// Signed, so that a difference is a Bytes too.
class Bytes {
 public:
  constexpr Bytes() = default;
  constexpr explicit Bytes(std::int64_t count) : count_(count) {}
  constexpr std::int64_t count() const { return count_; }

  constexpr auto operator<=>(const Bytes&) const = default;
  constexpr Bytes operator+(Bytes other) const { return Bytes(count_ + other.count_); }
  constexpr Bytes operator-(Bytes other) const { return Bytes(count_ - other.count_); }
  constexpr Bytes& operator+=(Bytes other) { return *this = *this + other; }
  constexpr Bytes& operator-=(Bytes other) { return *this = *this - other; }
  constexpr Bytes operator*(std::int64_t factor) const { return Bytes(count_ * factor); }
  constexpr Bytes operator/(std::int64_t parts) const { return Bytes(count_ / parts); }
  constexpr double operator/(Bytes other) const {
    return static_cast<double>(count_) / static_cast<double>(other.count_);
  }
  constexpr Bytes scale_bytes(double factor) const {
    return Bytes(static_cast<std::int64_t>(static_cast<double>(count_) * factor));
  }

 private:
  std::int64_t count_ = 0;
};

constexpr Bytes operator""_B(unsigned long long n) { return Bytes(static_cast<std::int64_t>(n)); }
constexpr Bytes operator""_KiB(unsigned long long n) { return operator""_B(n << 10); }
constexpr Bytes operator""_MiB(unsigned long long n) { return operator""_B(n << 20); }
constexpr Bytes operator""_GiB(unsigned long long n) { return operator""_B(n << 30); }
constexpr Bytes operator""_TiB(unsigned long long n) { return operator""_B(n << 40); }

/// Human-readable: "640 KiB", "305 MiB", "2.6 GiB".
std::string format_bytes(Bytes size);

/// No size in a record is larger, so that sums and doubled sizes do not overflow.
constexpr Bytes kMaxSize = 1024_TiB * 1024;

/// Arithmetic that saturates at kMaxSize.
Bytes add_bytes_saturating(Bytes one, Bytes other);
Bytes multiply_bytes_saturating(Bytes size, double factor);

}  // namespace pbsmem

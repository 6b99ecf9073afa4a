#include "aggregate/natural_order.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <ranges>
#include <span>
#include <tuple>
#include <utility>

#include "aggregate/parallel.hpp"

namespace pbsmem::summary {
namespace {

bool is_decimal_digit(char c) { return c >= '0' && c <= '9'; }

/// Removes the leading digits of `text`, and returns a key that orders them by value.
auto consume_number_key(std::string_view& text) {
  const std::string_view digits(text.begin(), std::ranges::find_if_not(text, is_decimal_digit));
  text.remove_prefix(digits.size());
  const std::string_view value =
      digits.substr(std::min(digits.find_first_not_of('0'), digits.size()));
  return std::tuple(value.size(), value, digits.size());
}

using TextInterner = ValueInterner<std::string_view>;

/// Strings whose first this many bytes of sort key are equal are compared as text.
constexpr std::size_t kMaxSortKeySize = 96;

/// The 8 bytes at `offset` of a key whose byte order agrees with natural order; 0 past its end. A
/// number becomes '0', its length, its digits and its length with leading zeros.
std::uint64_t get_sort_key_word(std::string_view text, std::size_t offset) {
  constexpr std::size_t kMaxDigitCount = 255;
  std::array<char, kMaxSortKeySize + kMaxDigitCount + 3> key;
  std::uint64_t word = 0;
  std::memcpy(&key[offset], &word, sizeof word);
  for (char* end = key.data(); !text.empty() && end < &key[offset + sizeof word];) {
    if (!is_decimal_digit(text.front())) {
      *end++ = text.front();
      text.remove_prefix(1);
      continue;
    }
    const auto [size, digits, padded_size] = consume_number_key(text);
    *end++ = '0';
    *end++ = static_cast<char>(std::min(size, kMaxDigitCount));
    if (size >= kMaxDigitCount) break;
    end = std::ranges::copy(digits, end).out;
    *end++ = static_cast<char>(std::min(padded_size, kMaxDigitCount));
    if (padded_size >= kMaxDigitCount) break;
  }
  std::memcpy(&word, &key[offset], sizeof word);
  return std::endian::native == std::endian::little ? std::byteswap(word) : word;
}

struct [[gnu::packed, gnu::aligned(4)]] KeyedString {
  std::uint64_t key_word = 0;
  TextInterner::Id id{};
};

/// A radix sort by words of the key, whose first `offset` bytes are equal in `entries`. A
/// comparison sort of a million job names would miss the cache at each step.
void sort_strings(const TextInterner& strings, std::span<KeyedString> entries, std::size_t offset) {
  if (entries.size() <= 2 || offset == kMaxSortKeySize) {
    std::ranges::sort(entries, [&](const KeyedString& left, const KeyedString& right) {
      return compare_in_natural_order(strings[left.id], strings[right.id]) < 0;
    });
    return;
  }
  run_ranges_in_parallel(entries.size(), [&](std::size_t start, std::size_t end) {
    for (std::size_t index = start; index < end; ++index) {
      if (index + 16 < end) __builtin_prefetch(&strings[entries[index + 16].id]);
      if (index + 8 < end) __builtin_prefetch(strings[entries[index + 8].id].data());
      entries[index].key_word = get_sort_key_word(strings[entries[index].id], offset);
    }
  });
  const auto is_before = [](auto& left, auto& right) { return left.key_word < right.key_word; };
  if (!std::ranges::is_sorted(entries, is_before)) {
    sort_in_parallel(entries.begin(), entries.end(), is_before);
  }
  std::vector<std::span<KeyedString>> ties;
  for (const auto tie : entries | std::views::chunk_by(std::not_fn(is_before))) {
    if (tie.size() > 1) ties.emplace_back(tie.begin(), tie.end());
  }
  run_tasks_in_parallel(ties.size(), [&](std::size_t index) {
    sort_strings(strings, ties[index], offset + sizeof(KeyedString::key_word));
  });
}

}  // namespace

std::strong_ordering compare_in_natural_order(std::string_view left, std::string_view right) {
  // The common prefix decides nothing, up to a number that continues past it.
  auto prefix_size = std::ranges::mismatch(left, right).in1 - left.begin();
  while (prefix_size > 0 && is_decimal_digit(left[prefix_size - 1])) --prefix_size;
  left.remove_prefix(prefix_size);
  right.remove_prefix(prefix_size);
  while (!left.empty() && !right.empty()) {
    if (is_decimal_digit(left.front()) && is_decimal_digit(right.front())) {
      const auto order = consume_number_key(left) <=> consume_number_key(right);
      if (order != 0) return order;
    } else if (left.front() == right.front()) {
      left.remove_prefix(1);
      right.remove_prefix(1);
    } else {
      break;
    }
  }
  return left <=> right;
}

std::vector<std::uint32_t> rank_strings(const TextInterner& strings) {
  std::vector<KeyedString> entries(strings.count_values() - 1);
  for (std::uint32_t id = 0; KeyedString& entry : entries) entry.id = TextInterner::Id{++id};
  sort_strings(strings, entries, 0);
  std::vector<std::uint32_t> ranks(strings.count_values());
  std::uint32_t rank = 0;
  for (const KeyedString& entry : entries) ranks[std::to_underlying(entry.id)] = rank++;
  ranks.front() = rank;
  return ranks;
}

}  // namespace pbsmem::summary

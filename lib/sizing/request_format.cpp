#include "sizing/request_format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace pbsmem {
namespace {

/// The steps between whole gigabytes go up to where one gigabyte is a small step.
constexpr std::array kSmallSizes{100_MiB,  150_MiB, 200_MiB,  250_MiB,  300_MiB,  350_MiB,
                                 400_MiB,  450_MiB, 500_MiB,  600_MiB,  700_MiB,  800_MiB,
                                 900_MiB,  1_GiB,   1200_MiB, 1500_MiB, 1800_MiB, 2_GiB,
                                 2500_MiB, 3_GiB,   3500_MiB, 4_GiB};

Bytes get_rounding_step(Bytes size) {
  return size <= 32_GiB ? 1_GiB : size <= 128_GiB ? 2_GiB : size <= 1000_GiB ? 10_GiB : 100_GiB;
}

}  // namespace

Bytes round_down_to_mib(Bytes size) { return 1_MiB * (size.count() >> 20); }

Bytes round_up_to_mib(Bytes size) { return round_down_to_mib(size + 1_MiB - 1_B); }

Bytes round_size_up(Bytes size) {
  if (size <= kSmallSizes.back()) return *std::ranges::lower_bound(kSmallSizes, size);
  const Bytes step = get_rounding_step(size);
  return step * ((size.count() - 1) / step.count() + 1);
}

Bytes round_size_down(Bytes size) {
  if (size < kSmallSizes.front()) return round_down_to_mib(size);
  if (size <= kSmallSizes.back()) return *(std::ranges::upper_bound(kSmallSizes, size) - 1);
  const Bytes step = get_rounding_step(size);
  return step * (size.count() / step.count());
}

std::string set_chunk_field(std::string_view chunk, std::string_view key, std::string_view value) {
  // Only nodes= has a suffix, as in #excl. In select= the sign is part of a value.
  const std::string_view suffix =
      key == "ppn" ? chunk.substr(std::min(chunk.find('#'), chunk.size())) : "";
  chunk.remove_suffix(suffix.size());
  const auto tokens = split_string(chunk, ':');
  std::vector<std::string> fields(tokens.begin(), tokens.end());
  const std::string prefix = std::string(key) + "=";
  const auto existing = std::ranges::find_if(fields, [&prefix](const std::string& field) {
    return convert_to_lower_case(field).starts_with(prefix);
  });
  if (existing != fields.end()) {
    *existing = prefix + std::string(value);
  } else {
    // ppn follows the count, because the mode of gpus= must follow gpus=.
    const auto position = key == "ppn" && !fields.empty() ? fields.begin() + 1 : fields.end();
    fields.insert(position, prefix + std::string(value));
  }
  return fmt::format("{}{}", fmt::join(fields, ":"), suffix);
}

}  // namespace pbsmem

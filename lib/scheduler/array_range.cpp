#include "scheduler/array_range.hpp"

#include <fmt/format.h>

#include <cstdint>

#include "base/text.hpp"

namespace pbsmem {

std::optional<int> get_array_index(std::string_view job_id) {
  consume_token(job_id, '[');
  const std::optional<int> index = parse_number<int>(consume_token(job_id, ']'));
  return index >= 0 ? index : std::nullopt;
}

std::vector<std::string> format_array_ranges(Scheduler scheduler, const std::set<int>& indices) {
  const bool accepts_list = scheduler == Scheduler::torque;
  std::vector<std::string> ranges;
  for (auto next = indices.begin(); next != indices.end();) {
    const std::int64_t first = *next;
    std::int64_t last = first;
    for (++next; next != indices.end() && *next == last + 1; ++next) ++last;
    if (accepts_list) {
      ranges.push_back(first == last ? fmt::to_string(first) : fmt::format("{}-{}", first, last));
    } else {
      // -J takes one range, whose end must exceed its start. A step of 2 skips that end.
      ranges.push_back(first == last ? fmt::format("{}-{}:2", first, first + 1)
                                     : fmt::format("{}-{}", first, last));
    }
  }
  if (!accepts_list || ranges.empty()) return ranges;
  return {fmt::to_string(fmt::join(ranges, ","))};
}

}  // namespace pbsmem

#include "submission/past_advice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <tuple>

#include "base/text.hpp"
#include "model/record_queries.hpp"
#include "scheduler/attributes.hpp"

namespace pbsmem {

Request get_suggested_request(const Record& record) {
  return parse_request_ignoring_errors(record.suggested_request.value_or(""), record.scheduler,
                                       record.request);
}

bool is_repeat_of_failed_request(const Request& request, const Record& record) {
  const Request suggested = get_suggested_request(record);
  const bool has_advice = suggested != record.request;
  const auto cores = count_requested_cores(request).value_or(1);
  if (cores > count_job_cores(record) &&
      (!has_advice || count_requested_cores(suggested) > count_job_cores(record))) {
    return false;
  }
  return std::ranges::all_of(kMemoryResources, [&](const MemoryResource& resource) {
    const auto old_size = record.request.*resource.size;
    if (has_advice && suggested.*resource.size == old_size) return true;
    // An absent size may be the queue's default, which the run's request includes.
    const auto size = request.*resource.size
                          ? request.*resource.size
                          : record.queue_defaults.value_or(Request()).*resource.size;
    return size == old_size || (size && old_size && size < old_size);
  });
}

std::string merge_suggested_requests(const std::vector<const Record*>& records) {
  std::vector<std::pair<std::string_view, std::string_view>> entries_by_name;
  for (const Record* record : records) {
    if (!record->suggested_request) continue;
    const auto get_magnitude = [record](std::string_view entry) {
      const Request request = parse_request_ignoring_errors(entry, record->scheduler);
      return std::tuple(count_requested_cores(request), request.mem, request.pmem, request.vmem,
                        request.pvmem);
    };
    for (const std::string_view entry : split_string(*record->suggested_request, ',')) {
      const std::string_view name = entry.substr(0, entry.find('='));
      const auto known =
          std::ranges::find(entries_by_name, name, [](const auto& pair) { return pair.first; });
      if (known == entries_by_name.end()) {
        entries_by_name.emplace_back(name, entry);
      } else if (get_magnitude(entry) > get_magnitude(known->second)) {
        known->second = entry;
      }
    }
  }
  return fmt::to_string(fmt::join(entries_by_name | std::views::values, ","));
}

}  // namespace pbsmem

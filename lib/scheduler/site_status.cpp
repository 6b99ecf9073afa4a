#include "scheduler/site_status.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/script.hpp"
#include "scheduler/site.hpp"

namespace pbsmem {
namespace {

/// The attributes under `prefix`. The queue's outrank the server's.
JobAttributes merge_queue_attributes(const JobAttributes& queue, const JobAttributes& server,
                                     const std::string& prefix) {
  JobAttributes merged = select_attributes(queue, prefix);
  merged.merge(select_attributes(server, prefix));
  return merged;
}

ResourceBounds parse_bounds(const JobAttributes& resources, Scheduler scheduler) {
  ResourceBounds bounds{.resources = parse_resource_attributes(resources, scheduler),
                        .node_count = parse_number<int>(get_attribute(resources, "nodect")),
                        .walltime = parse_walltime(get_attribute(resources, "walltime"))};
  if (!bounds.node_count)
    bounds.node_count = count_requested_nodes({.nodes = bounds.resources.nodes});
  if (const auto cores = parse_number<int>(get_attribute(resources, "procct"))) {
    bounds.resources.procs = cores;
  }
  return bounds;
}

bool is_flag_set(const JobAttributes& attributes, const std::string& name) {
  return get_attribute(attributes, name) == "True";
}

bool is_queue_unrestricted(const JobAttributes& queue) {
  return is_flag_set(queue, "enabled") && is_flag_set(queue, "started") &&
         !is_flag_set(queue, "acl_user_enable") && !is_flag_set(queue, "acl_group_enable") &&
         !is_flag_set(queue, "acl_host_enable");
}

/// A minimum on a resource that advice does not set, such as ngpus, marks a special-purpose queue.
bool has_unrelated_resource_minimum(const JobAttributes& queue) {
  constexpr auto kCheckedNames = std::to_array<std::string_view>(
      {"mem", "pmem", "vmem", "pvmem", "ncpus", "procct", "nodect", "nodes", "walltime"});
  return std::ranges::any_of(select_attributes(queue, "resources_min."), [&](const auto& entry) {
    return !std::ranges::contains(kCheckedNames, entry.first);
  });
}

std::string find_submit_name(const SiteStatus& status, const SiteStatus::AttributesByName& queue) {
  if (!is_queue_unrestricted(queue.second) || has_unrelated_resource_minimum(queue.second))
    return {};
  if (!is_flag_set(queue.second, "from_route_only")) return queue.first;
  for (const auto& [name, attributes] : status.queues) {
    const std::string destinations = get_attribute(attributes, "route_destinations");
    if (!is_queue_unrestricted(attributes) || is_flag_set(attributes, "from_route_only")) continue;
    for (std::string_view destination : split_string(destinations, ',')) {
      if (consume_token(destination, '@') == queue.first) return name;
    }
  }
  return {};
}

}  // namespace

SiteStatus parse_site_status(std::string_view text) {
  SiteStatus status;
  JobAttributes* attributes = nullptr;
  std::string* value = nullptr;
  while (!text.empty()) {
    std::string_view line = consume_token(text, '\n');
    if (line.starts_with('\t')) {
      if (value != nullptr) *value += line.substr(1);
    } else if (line.starts_with(' ')) {
      const std::string name(trim_whitespace(consume_token(line, '=')));
      if (attributes != nullptr) value = &((*attributes)[name] = trim_whitespace(line));
    } else if (!line.empty()) {
      const std::string_view heading = consume_token(line, ':');
      value = nullptr;
      if (heading == "Server") {
        attributes = &status.server;
      } else if (heading == "Job Id") {
        attributes = &status.job;
      } else if (heading == "Queue") {
        attributes = &status.queues.emplace_back(trim_whitespace(line), JobAttributes{}).second;
      } else {
        attributes = &status.nodes.emplace_back(heading, JobAttributes{}).second;
      }
    }
  }
  return status;
}

SiteInfo build_site_info(Scheduler scheduler, const SiteStatus& status) {
  SiteInfo site{.default_queue = get_attribute(status.server, "default_queue")};
  for (const auto& queue : status.queues) {
    if (!convert_to_lower_case(get_attribute(queue.second, "queue_type")).starts_with('e'))
      continue;
    const auto get_resources = [&](const std::string& prefix) {
      return merge_queue_attributes(queue.second, status.server, prefix);
    };
    site.queues.push_back(
        {.name = queue.first,
         .maximum = parse_bounds(get_resources("resources_max."), scheduler),
         .minimum = parse_bounds(get_resources("resources_min."), scheduler),
         .defaults = parse_resource_attributes(get_resources("resources_default."), scheduler),
         .submit_name = find_submit_name(status, queue)});
  }
  get_adapter(scheduler).apply_site_status(site, status);
  return site;
}

std::optional<QueueViolation> find_queue_violation(const QueueInfo& queue, const Request& request,
                                                   const std::vector<ResourceSetting>& settings) {
  using OptionalCount = std::optional<std::int64_t>;
  std::optional<QueueViolation> violation;
  const auto check_bounds = [&](std::string_view name, OptionalCount requested, bool is_size,
                                const auto& get_bound) {
    const OptionalCount maximum = get_bound(queue.maximum);
    const OptionalCount minimum = get_bound(queue.minimum);
    if (violation || !requested) return;
    if (maximum && *requested > *maximum) violation = {name, *requested, *maximum, is_size};
    if (minimum && *requested < *minimum) violation = {name, *requested, *minimum, is_size};
  };
  for (const MemoryResource& resource : kMemoryResources) {
    const auto get_size = [&resource](const Request& sizes) {
      return (sizes.*resource.size).transform(&Bytes::count);
    };
    check_bounds(resource.name, get_size(request), true,
                 [&](const ResourceBounds& bounds) { return get_size(bounds.resources); });
  }
  check_bounds("ncpus", request.ncpus, false,
               [](const ResourceBounds& bounds) { return bounds.resources.ncpus; });
  check_bounds("procct", count_requested_cores(request), false,
               [](const ResourceBounds& bounds) { return bounds.resources.procs; });
  check_bounds("nodect", count_requested_nodes(request), false,
               [](const ResourceBounds& bounds) { return bounds.node_count; });
  const auto count_seconds = [](Seconds time) { return static_cast<std::int64_t>(time.count()); };
  if (const ResourceSetting* walltime = find_setting(settings, "walltime")) {
    check_bounds(
        "walltime", parse_walltime(walltime->value).transform(count_seconds), false,
        [&](const ResourceBounds& bounds) { return bounds.walltime.transform(count_seconds); });
  }
  return violation;
}

const QueueInfo* find_accepting_queue(const SiteInfo& site, const Request& request,
                                      const std::vector<ResourceSetting>& settings) {
  const auto queue = std::ranges::find_if(site.queues, [&](const QueueInfo& candidate) {
    return !candidate.submit_name.empty() && !find_queue_violation(candidate, request, settings);
  });
  return queue == site.queues.end() ? nullptr : &*queue;
}

}  // namespace pbsmem

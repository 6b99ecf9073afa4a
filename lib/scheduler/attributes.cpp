#include "scheduler/attributes.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "scheduler/adapter.hpp"

namespace pbsmem {
namespace {

bool starts_with_assignment(std::string_view text) {
  constexpr std::size_t kMaxNameLength = 256;
  const std::string_view start = text.substr(0, kMaxNameLength);
  const std::size_t end = start.find_first_of("=, /");
  return end != std::string_view::npos && end > 0 && start[end] == '=';
}

}  // namespace

std::string get_attribute(const JobAttributes& attributes, const std::string& name) {
  const auto found = attributes.find(name);
  return found == attributes.end() ? "" : found->second;
}

Bytes parse_size(std::string_view text, Scheduler scheduler) {
  return parse_size(text, get_adapter(scheduler).get_traits().word_size);
}

std::optional<Bytes> parse_limit(std::string_view text, Scheduler scheduler) {
  return parse_limit(text, get_adapter(scheduler).get_traits().word_size);
}

Request parse_request(std::string_view list, Scheduler scheduler, Request base) {
  return parse_request(list, get_adapter(scheduler).get_traits().word_size, std::move(base));
}

Request parse_request_ignoring_errors(std::string_view list, Scheduler scheduler, Request base) {
  for (const std::string_view entry : split_string(list, ',')) {
    try {
      base = parse_request(entry, scheduler, base);
    } catch (const Error&) {
      continue;
    }
  }
  return base;
}

Variables parse_variable_list(std::string_view list, char separator, bool escaped) {
  Variables variables;
  while (!list.empty()) {
    std::string entry;
    while (!list.empty()) {
      char c = list.front();
      list.remove_prefix(1);
      if (c == separator && (escaped || starts_with_assignment(list))) break;
      if (c == '\\' && escaped && !list.empty()) {
        c = list.front();
        list.remove_prefix(1);
      }
      entry += c;
    }
    std::string_view value = entry;
    const std::string name(consume_token(value, '='));
    if (!name.empty()) variables.emplace(name, value);
  }
  return variables;
}

void apply_attributes(Job& job, const JobAttributes& attributes) {
  const auto update_field = [&attributes](std::string& field, const char* name) {
    if (std::string value = get_attribute(attributes, name); !value.empty())
      field = std::move(value);
  };
  const auto fill_field = [&update_field](std::string& field, const char* name) {
    if (field.empty()) update_field(field, name);
  };
  fill_field(job.name, "Job_Name");
  fill_field(job.group, "egroup");
  // The MOM rewrites these two for -k and for an interactive job.
  fill_field(job.output_path, "Output_Path");
  fill_field(job.error_path, "Error_Path");
  update_field(job.queue, "queue");
  update_field(job.account, "Account_Name");
  update_field(job.owner, "Job_Owner");
  update_field(job.join, "Join_Path");
  update_field(job.keep, "Keep_Files");
  const std::string interactive = convert_to_lower_case(get_attribute(attributes, "interactive"));
  job.interactive = parse_number<int>(interactive) > 0 || interactive == "true";
  get_adapter(job.scheduler).apply_own_attributes(job, attributes);
  if (job.workdir.empty()) job.workdir = get_attribute(job.variables, "PBS_O_WORKDIR");
}

JobAttributes select_attributes(const JobAttributes& attributes, const std::string& prefix) {
  JobAttributes selected;
  for (auto entry = attributes.lower_bound(prefix);
       entry != attributes.end() && entry->first.starts_with(prefix); ++entry) {
    selected.emplace(entry->first.substr(prefix.size()), entry->second);
  }
  return selected;
}

Request parse_resource_attributes(const JobAttributes& resources, Scheduler scheduler,
                                  Request base) {
  for (const char* name : {"mem", "pmem", "vmem", "pvmem", "nodes", "procs", "ncpus"}) {
    if (const auto entry = resources.find(name); entry != resources.end()) {
      base =
          parse_request_ignoring_errors(fmt::format("{}={}", name, entry->second), scheduler, base);
    }
  }
  return base;
}

std::optional<mode_t> parse_umask(std::string_view text, int base) {
  mode_t mask = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), mask, base);
  return result.ec == std::errc{} ? std::optional(mask & 0777) : std::nullopt;
}

std::optional<std::chrono::seconds> parse_walltime(std::string_view text) {
  const std::vector<std::string_view> fields = split_string(consume_token(text, '.'), ':');
  if (fields.empty() || fields.size() > 4 || text.find_first_not_of("0123456789") != text.npos) {
    return std::nullopt;
  }
  std::chrono::seconds total{};
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const auto count = parse_number<std::uint32_t>(fields[index]);
    if (!count) return std::nullopt;
    const bool is_hours = index + 3 == fields.size();
    total = total * (is_hours ? 24 : 60) + std::chrono::seconds(*count);
  }
  return total;
}

}  // namespace pbsmem

// The parameters of a summary.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "aggregate/what_if.hpp"
#include "base/time.hpp"
#include "model/record.hpp"

namespace pbsmem::summary {

enum class GroupKey { user, group, account, queue, node, name, array, month };
using GroupKeys = std::vector<GroupKey>;

/// Throws Error, listing the valid names.
GroupKey parse_group_key(std::string_view name);
std::string_view get_key_name(GroupKey key);

/// A range of end times: `since` is included, `until` is not.
struct TimeRange {
  std::optional<WallTime> since;
  std::optional<WallTime> until;

  /// An unknown time is only in the unbounded range.
  bool contains_time(std::optional<WallTime> time) const;
};

/// A run must match one value of each list that is not empty.
struct JobFilter {
  std::vector<std::string> users;
  std::vector<std::string> groups;
  std::vector<std::string> accounts;
  std::vector<std::string> queues;
  std::vector<std::string> names;
  std::vector<std::string> nodes;
  std::vector<Verdict> verdicts;

  bool operator==(const JobFilter&) const = default;
};

struct Query {
  std::vector<std::string> paths;             ///< ledgers and records
  std::vector<std::string> accounting_paths;  ///< the scheduler's accounting logs
  GroupKeys keys{GroupKey::user};
  bool lists_jobs = false;   ///< a row for each run, and `keys` only adds columns
  bool is_for_page = false;  ///< the page adds views by user, name, queue, account and node
  TimeRange period;
  JobFilter filter;
  std::optional<PolicyScenarios> what_if;

  bool has_key(GroupKey key) const;
  /// Whether a view, a filter or a configuration's sections read the field of `key`.
  bool needs_field(GroupKey key) const;
  /// Whether a view suggests requests or queue defaults.
  bool needs_size_suggestions() const;
};

/// "2027-01", "2027-01-04", "2027-01-04 18:00" or RFC 3339. UTC, unless it has an offset.
std::optional<WallTime> parse_date(std::string_view text);

/// A date, or a duration before `now`: "12h", "30d", "4w". Throws Error, naming `option`.
WallTime parse_time_option(std::string_view option, std::string_view text, WallTime now);

}  // namespace pbsmem::summary

// What to request for a group of runs. The sizes and their syntax come from sizing/.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "aggregate/group.hpp"
#include "base/memo_cache.hpp"

namespace pbsmem::summary {

/// A queue's default is suggested only from this many runs whose requirement is known.
constexpr std::size_t kMinRunsForDefault = 20;

/// For each of kMemoryResources; 0 is absent.
using SizeArray = std::array<Bytes, kMemoryResources.size()>;

/// Thread-safe. It memoizes parsed advice and planned requests, which repeat among groups.
class RequestSuggester {
 public:
  /// `run_count` determines the size of the caches.
  RequestSuggester(const Dataset& dataset, std::size_t run_count);

  /// An argument of qsub -l for the next run of one user's job, or of one array. Absent if the runs
  /// are several users', if pbsmem measured none, or if one needs an unknown amount more.
  std::optional<std::string> suggest_request(const Group& group) const;

  /// A pvmem that suffices for 95% of the runs.
  std::optional<Bytes> suggest_default_pvmem(const Group& group) const;

 private:
  /// A run's request with its report's advice applied.
  struct AdvisedRequest {
    SizeArray sizes;
    bool changes_layout = false;
  };
  struct PlanKey {
    AllocationId layout{};
    SizeArray requested;
    SizeArray required;

    bool operator==(const PlanKey&) const = default;
  };
  struct RunSizing;
  class SuccessIndex;
  class SuggestionBuilder;

  /// Absent if the run has no valid advice.
  std::optional<AdvisedRequest> get_advised_request(const NodeRow& run) const;
  RunSizing compute_run_sizing(const Group& group, const NodeRow& run) const;

  const Dataset* dataset_;
  MemoCache<std::pair<AllocationId, StringId>, std::optional<AdvisedRequest>> advice_cache_;
  MemoCache<PlanKey, std::optional<std::string>> plan_cache_;
};

/// The qsub options for the array tasks whose last run died of memory: "-t 3,7-9".
std::optional<std::string> format_memory_failure_tasks(const Group& group);

}  // namespace pbsmem::summary

#include "aggregate/suggestion.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "base/text.hpp"
#include "scheduler/adapter.hpp"
#include "scheduler/array_range.hpp"
#include "sizing/recommendation.hpp"
#include "sizing/request_format.hpp"

namespace pbsmem::summary {
namespace {

/// Runs whose requirement is unknown keep their request once they are one in this many. Below that
/// they count with what they used; otherwise one typo in a thousand jobs would hide all waste.
constexpr std::int64_t kIncompleteRunRatio = 4;

SizeArray get_memory_sizes(const Request& request) {
  SizeArray sizes;
  std::ranges::transform(kMemoryResources, sizes.begin(), [&](const MemoryResource& resource) {
    return (request.*resource.size).value_or(0_B);
  });
  return sizes;
}

void update_max_sizes(SizeArray& sizes, const SizeArray& floor) {
  std::ranges::transform(sizes, floor, sizes.begin(), std::ranges::max);
}

bool has_normal_exit(const NodeRow& run) {
  return run.outcome == RunOutcome::succeeded || run.outcome == RunOutcome::interactive;
}

/// It ended normally, and no allocation was refused.
bool has_succeeded(const NodeRow& run) { return has_normal_exit(run) && !run.was_refused; }

/// The allocation with the most cores. Its other members break ties.
AllocationId find_largest_layout(const Group& group) {
  const auto get_rank = [&](AllocationId id) {
    const Allocation& allocation = group.get_dataset().allocations[id];
    const Request& request = allocation.request;
    const MemoryEnforcement& enforcement = allocation.enforcement;
    return std::tie(allocation.cores, allocation.node_count, request.tasks, request.select,
                    request.nodes, request.procs, request.ncpus, allocation.scheduler,
                    enforcement.cgroup, enforcement.cgroup_swap, enforcement.summed_rss);
  };
  AllocationId largest = group.get_first_row().allocation;
  for (const NodeRow* run : group.get_rows()) {
    if (run->allocation != largest && get_rank(run->allocation) > get_rank(largest)) {
      largest = run->allocation;
    }
  }
  return largest;
}

/// Whether the job's totals of mem and vmem are written as they are, and not divided among chunks.
bool is_single_chunk(const Request& request) {
  return !request.tasks && (request.select.empty() ||
                            (request.select.starts_with("1:") && !request.select.contains('+')));
}

/// Throws Error if the advice is invalid.
Request parse_advice(const Dataset& dataset, const NodeRow& run) {
  const Allocation& allocation = dataset.allocations[run.allocation];
  return parse_request(dataset.strings[run.advice], allocation.scheduler, allocation.request);
}

std::size_t get_cache_size(std::size_t run_count) {
  return std::clamp<std::size_t>(run_count / 16, 1, 32768);
}

}  // namespace

/// What one run contributes to a suggestion.
struct RequestSuggester::RunSizing {
  SizeArray sizes;  ///< with their margin
  std::optional<AdvisedRequest> advised;
  bool is_complete = false;  ///< it ended normally, and its whole peak was measured
};

RequestSuggester::RequestSuggester(const Dataset& dataset, std::size_t run_count)
    : dataset_(&dataset),
      advice_cache_(get_cache_size(run_count)),
      plan_cache_(get_cache_size(run_count)) {}

auto RequestSuggester::get_advised_request(const NodeRow& run) const
    -> std::optional<AdvisedRequest> {
  if (run.advice == StringId{}) return std::nullopt;
  const auto compute_request = [&]() -> std::optional<AdvisedRequest> {
    const Request& own = dataset_->allocations[run.allocation].request;
    try {
      const Request advised = parse_advice(*dataset_, run);
      return {{get_memory_sizes(advised),
               std::tie(advised.nodes, advised.select, advised.procs, advised.ncpus) !=
                   std::tie(own.nodes, own.select, own.procs, own.ncpus)}};
    } catch (const Error&) {
      return std::nullopt;
    }
  };
  const std::uint64_t hash = combine_hash(combine_hash(0, std::to_underlying(run.allocation)),
                                          std::to_underlying(run.advice));
  return advice_cache_.get_result({run.allocation, run.advice}, hash, compute_request);
}

auto RequestSuggester::compute_run_sizing(const Group& group, const NodeRow& run) const
    -> RunSizing {
  const Allocation& allocation = group.get_dataset().allocations[run.allocation];
  const MemoryUsage usage = group.get_usage(run);
  RunSizing sizing{.advised = get_advised_request(run),
                   .is_complete = has_succeeded(run) && usage.peak && !usage.is_lower_bound &&
                                  usage.has_upper_bound && run.source != EntrySource::accounting};
  // A request that sufficed, or that the report advised with the node in view, needs no margin.
  const SizeArray sufficient =
      sizing.advised ? sizing.advised->sizes : get_memory_sizes(allocation.request);
  for (std::size_t index = 0; index < sufficient.size(); ++index) {
    const Bytes required = 1_MiB * usage.required[index];
    const Bytes recommended = RequiredSize(required).recommended;
    const bool is_sufficient =
        (sizing.advised || sizing.is_complete) && required <= sufficient[index];
    sizing.sizes[index] = is_sufficient ? std::min(recommended, sufficient[index]) : recommended;
  }
  // No suggestion is below a job's own report.
  if (sizing.advised) update_max_sizes(sizing.sizes, sufficient);
  return sizing;
}

/// The complete runs of each array task, or of the job itself.
class RequestSuggester::SuccessIndex {
 public:
  SuccessIndex(const RequestSuggester& suggester, const Group& group) {
    const RowRange runs = group.get_rows();
    if (runs.size() == 1) return;
    for (const NodeRow* run : runs) {
      if (!has_succeeded(*run)) successes_[get_array_index(run->get_short_job_id())];
    }
    if (successes_.empty()) return;
    for (const NodeRow* run : runs) {
      if (!has_normal_exit(*run) || !run->end_time) continue;
      const auto entry = successes_.find(get_array_index(run->get_short_job_id()));
      if (entry == successes_.end()) continue;
      const RunSizing sizing = suggester.compute_run_sizing(group, *run);
      if (!sizing.is_complete) continue;
      entry->second.last_end = std::max(entry->second.last_end, *run->end_time);
      update_max_sizes(entry->second.sizes, sizing.sizes);
    }
  }

  /// Whether a later run did what `run` failed to do. After a denial of memory it must have needed
  /// more than `request`; otherwise it had a smaller input.
  bool is_superseded(const NodeRow& run, const Request& request, const RunSizing& sizing) const {
    if (successes_.empty() || has_succeeded(run)) return false;
    const auto entry = successes_.find(get_array_index(run.get_short_job_id()));
    if (entry == successes_.end() || !run.end_time || entry->second.last_end <= *run.end_time) {
      return false;
    }
    if (!run.was_denied_memory()) return true;
    const SizeArray requested = get_memory_sizes(request);
    const SizeArray advised = sizing.advised ? sizing.advised->sizes : requested;
    for (std::size_t index = 0; index < requested.size(); ++index) {
      const bool was_too_small = advised == requested || advised[index] > requested[index];
      if (was_too_small && requested[index] > 0_B &&
          entry->second.sizes[index] > requested[index]) {
        return true;
      }
    }
    return requested == SizeArray() && entry->second.sizes.front() > run.unreclaimable_peak;
  }

 private:
  struct SuccessfulRunSizes {
    WallTime last_end = WallTime::min();
    SizeArray sizes;
  };

  std::map<std::optional<int>, SuccessfulRunSizes> successes_;
};

/// Accumulates runs, in any order, into one request.
class RequestSuggester::SuggestionBuilder {
 public:
  /// `layout` has the most cores of the group, and the request is formatted for it.
  SuggestionBuilder(const RequestSuggester& suggester, AllocationId layout)
      : suggester_(suggester),
        dataset_(*suggester.dataset_),
        layout_id_(layout),
        layout_(dataset_.allocations[layout]),
        cores_(layout_.cores) {}

  void add_run(const NodeRow& run, const RunSizing& sizing, bool keeps_request) {
    const Allocation& allocation = dataset_.allocations[run.allocation];
    const SizeArray requested =
        sizing.advised ? sizing.advised->sizes : get_memory_sizes(allocation.request);
    update_max_sizes(requested_, requested);
    update_max_sizes(sizes_, scale_sizes_to_layout(sizing.sizes, allocation));
    if (keeps_request) update_max_sizes(sizes_, scale_sizes_to_layout(requested, allocation));
    ++run_count_;
    if (!sizing.is_complete && !sizing.advised) {
      ++incomplete_count_;
      update_max_sizes(incomplete_requested_, scale_sizes_to_layout(requested, allocation));
    }
    if (sizing.advised && sizing.advised->changes_layout) apply_added_cores(run);
  }

  std::optional<std::string> build_request() {
    if (incomplete_count_ * kIncompleteRunRatio >= run_count_) {
      update_max_sizes(sizes_, incomplete_requested_);
    }
    if (enlarged_request_) {
      std::optional<std::string> request = plan_request(*enlarged_request_);
      if (!request || request->contains("select=")) return request;
      return fmt::format("{},{}", added_cores_, *request);
    }
    // The planner rounds each size that is not divided among chunks. Doing so first changes no
    // result, and makes keys repeat.
    const bool has_several_chunks = !is_single_chunk(layout_.request);
    std::uint64_t hash = combine_hash(0, std::to_underlying(layout_id_));
    for (std::size_t index = 0; index < sizes_.size(); ++index) {
      Bytes& size = sizes_[index];
      // Only mem is ever added to a request.
      const auto resource = kMemoryResources[index].size;
      if (resource != &Request::mem && requested_[index] == 0_B && !(layout_.request.*resource) &&
          !layout_.request.select.contains("vmem")) {
        size = 0_B;
      }
      if (size > 0_B && !has_several_chunks) size = round_size_up(size);
      hash = combine_hash(combine_hash(hash, size.count()), requested_[index].count());
    }
    return suggester_.plan_cache_.get_result({layout_id_, requested_, sizes_}, hash,
                                             [this] { return plan_request(layout_.request); });
  }

 private:
  std::optional<std::string> plan_request(const Request& request) const {
    PlannedJob job{.scheduler = layout_.scheduler, .request = request, .cores = cores_};
    job.site.enforcement = layout_.enforcement;
    for (std::size_t index = 0; index < requested_.size(); ++index) {
      if (requested_[index] > 0_B) job.request.*kMemoryResources[index].size = requested_[index];
    }
    return recommend_request(job, {sizes_[0], sizes_[1], sizes_[2], sizes_[3]}).request;
  }

  /// Sizes that are assigned per chunk must also cover a run that had fewer nodes.
  SizeArray scale_sizes_to_layout(SizeArray sizes, const Allocation& allocation) const {
    if (layout_.request.select.empty() || allocation.node_count >= layout_.node_count) return sizes;
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      const auto resource = kMemoryResources[index].size;
      if (resource == &Request::mem || resource == &Request::vmem) {
        sizes[index] = multiply_bytes_saturating(sizes[index],
                                                 1.0 * layout_.node_count / allocation.node_count);
      }
    }
    return sizes;
  }

  /// Advice after a breach of the policy may add cores.
  void apply_added_cores(const NodeRow& run) {
    std::vector<std::string_view> resources = split_string(dataset_.strings[run.advice], ',');
    std::erase_if(resources,
                  [](std::string_view text) { return consume_token(text, '=').ends_with("mem"); });
    if (resources.empty()) return;
    const Request advised = parse_advice(dataset_, run);
    const std::optional<int> cores = count_requested_cores(advised);
    std::string text = fmt::to_string(fmt::join(resources, ","));
    if (cores <= dataset_.allocations[run.allocation].cores ||
        std::tie(cores, text) <= std::tie(cores_, added_cores_)) {
      return;
    }
    enlarged_request_ = advised;
    cores_ = cores;
    added_cores_ = std::move(text);
  }

  const RequestSuggester& suggester_;
  const Dataset& dataset_;
  AllocationId layout_id_;
  const Allocation& layout_;
  std::optional<int> cores_;
  std::optional<Request> enlarged_request_;  ///< the advice with the most added cores
  std::string added_cores_;                  ///< "nodes=1:ppn=4"
  SizeArray sizes_;
  SizeArray requested_;
  SizeArray incomplete_requested_;
  std::int64_t run_count_ = 0;
  std::int64_t incomplete_count_ = 0;
};

std::optional<std::string> RequestSuggester::suggest_request(const Group& group) const {
  const Dataset& dataset = *dataset_;
  const RowRange runs = group.get_rows();
  const auto has_own_figure = [](const NodeRow* run) {
    return run->source != EntrySource::accounting && (run->peak || run->advice != StringId{});
  };
  const auto is_other_user = [&](const NodeRow* run) {
    return dataset.labels[run->labels].user != dataset.labels[runs.front()->labels].user;
  };
  if (std::ranges::any_of(runs, is_other_user) || std::ranges::none_of(runs, has_own_figure)) {
    return std::nullopt;
  }
  const SuccessIndex successes(*this, group);
  SuggestionBuilder builder(*this, find_largest_layout(group));
  for (const NodeRow* run : runs) {
    const Allocation& allocation = dataset.allocations[run->allocation];
    const RunSizing sizing = compute_run_sizing(group, *run);
    if (successes.is_superseded(*run, allocation.request, sizing)) {
      if (!run->was_denied_memory())
        builder.add_run(*run, {sizing.sizes, std::nullopt, true}, false);
      continue;
    }
    // Its report found no request that would work.
    if (run->outcome == RunOutcome::died_of_memory && !sizing.advised) return std::nullopt;
    builder.add_run(*run, sizing, run->was_refused);
  }
  return builder.build_request();
}

std::optional<Bytes> RequestSuggester::suggest_default_pvmem(const Group& group) const {
  std::vector<Bytes> sizes;
  visit_rows(group.get_rows(), [&](const NodeRow& run) {
    const bool has_died = run.outcome == RunOutcome::died_of_memory;
    if (run.required.back() == 0 || (!has_died && !has_normal_exit(run))) return;
    const RunSizing sizing = compute_run_sizing(group, run);
    if (sizing.is_complete || sizing.advised) sizes.push_back(sizing.sizes.back());
  });
  if (sizes.size() < kMinRunsForDefault) return std::nullopt;
  return select_percentile(sizes, 95).transform(round_size_up);
}

std::optional<std::string> format_memory_failure_tasks(const Group& group) {
  if (group.get_totals().count_outcome(RunOutcome::died_of_memory) == 0) return std::nullopt;
  std::map<int, std::optional<WallTime>> death_times;
  for (const NodeRow* run : group.get_rows()) {
    if (run->outcome != RunOutcome::died_of_memory) continue;
    if (const auto index = get_array_index(run->get_short_job_id())) {
      death_times[*index] = std::max(death_times[*index], run->end_time.convert_to_optional());
    }
  }
  for (const NodeRow* run : group.get_rows()) {
    const auto death = death_times.find(get_array_index(run->get_short_job_id()).value_or(-1));
    if (death != death_times.end() && run->end_time.convert_to_optional() > death->second) {
      death_times.erase(death);
    }
  }
  const auto indices = death_times | std::views::keys | std::ranges::to<std::set>();
  if (indices.empty()) return std::nullopt;
  const Scheduler scheduler =
      group.get_dataset().allocations[group.get_first_row().allocation].scheduler;
  const std::string option = fmt::format("-{} ", get_adapter(scheduler).get_traits().array_option);
  return fmt::format("{}{}", option,
                     fmt::join(format_array_ranges(scheduler, indices), "; " + option));
}

}  // namespace pbsmem::summary

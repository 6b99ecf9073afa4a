#include "aggregate/summary.hpp"

#include <malloc.h>

#include <algorithm>
#include <mutex>

#include "aggregate/natural_order.hpp"
#include "aggregate/parallel.hpp"
#include "aggregate/scan.hpp"

namespace pbsmem::summary {
namespace {

JobTotals compute_totals(const Summary& summary) {
  const Grouping& groups = summary.groups;
  JobTotals totals;
  // Few groups are mostly large ones, whose totals are stored. By node, a run is in several.
  if (groups.count_groups() < summary.runs.size() / kMinLargeGroupSize &&
      !summary.query.has_key(GroupKey::node)) {
    for (std::size_t index = 0; index < groups.count_groups(); ++index) {
      totals.add_totals(groups.get_group(index).get_totals());
    }
    return totals;
  }
  std::mutex totals_mutex;
  run_ranges_in_parallel(summary.runs.size(), [&](std::size_t start, std::size_t end) {
    JobTotals range_totals;
    visit_rows(RowRange(summary.runs).subspan(start, end - start), [&](const NodeRow& run) {
      range_totals.add_run(run, compute_usage(*summary.dataset, run, RowScope::run));
    });
    const std::scoped_lock lock(totals_mutex);
    totals.add_totals(range_totals);
  });
  return totals;
}

}  // namespace

Summary build_summary(const Query& query) {
  // A fixed threshold returns each large temporary list to the kernel when it is freed.
  mallopt(M_MMAP_THRESHOLD, static_cast<int>((256_KiB).count()));
  return summarize_dataset(query, scan_inputs(query));
}

Summary summarize_dataset(const Query& query, std::unique_ptr<Dataset> dataset) {
  set_single_threaded(dataset->count_rows() < 1000);
  merge_runs(*dataset);
  RowList runs = select_runs(*dataset, query.period);
  // Otherwise the freed hash tables stay resident in the threads' arenas.
  malloc_trim(0);
  const GroupKeys keys = query.lists_jobs ? GroupKeys() : query.keys;
  if (!keys.empty() && is_stored_key(keys.front())) {
    dataset->string_ranks = rank_strings(dataset->strings);
  }
  Grouping no_groups(*dataset, {}, keys);
  RequestSuggester suggester(*dataset, query.needs_size_suggestions() ? runs.size() : 0);
  Summary summary{query, std::move(dataset), std::move(runs), std::move(no_groups),
                  std::move(suggester)};
  summary.groups = Grouping(*summary.dataset, summary.runs, keys);
  summary.totals = compute_totals(summary);
  if (!keys.empty() && !query.is_for_page) summary.runs = RowList();
  malloc_trim(0);
  if (summary.groups.get_keys() == GroupKeys{GroupKey::node}) {
    summary.suspect_nodes = find_failure_outlier_nodes(summary.groups);
  }
  return summary;
}

}  // namespace pbsmem::summary

#include "submission/past_runs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <span>
#include <unordered_map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "codec/record_json.hpp"
#include "model/totals.hpp"
#include "scheduler/array_range.hpp"
#include "sizing/prediction.hpp"
#include "store/history.hpp"
#include "submission/ledger_index.hpp"

namespace pbsmem {
namespace {

/// Of an array's tasks outside the prediction window, this many of each extreme are loaded.
constexpr std::size_t kExtremeTaskCount = 5;

using LineList = std::vector<const IndexedLine*>;

enum class RunSimilarity { none, name_only, script_only, name_and_script };
enum class SisterSelection { all, largest };

RunSimilarity compute_similarity(const IndexedLine& line, const RunSelector& selector) {
  // Torque appends a task's index to the job's name.
  const bool has_name = line.job_name == selector.job_name ||
                        (line.job_name.starts_with(selector.job_name) &&
                         line.job_name == fmt::format("{}-{}", selector.job_name,
                                                      get_array_index(line.job_id).value_or(-1)));
  const bool has_script = !line.script_path.empty() && line.script_path == selector.script_path;
  if (has_name && (has_script || line.script_path.empty())) return RunSimilarity::name_and_script;
  if (has_script) return RunSimilarity::script_only;
  return has_name && selector.has_explicit_name ? RunSimilarity::name_only : RunSimilarity::none;
}

ScriptVersion get_script_version(const IndexedLine& line, const RunSelector& selector) {
  if (line.script_checksum.empty() || selector.script_checksum.empty())
    return ScriptVersion::unknown;
  if (line.script_checksum == selector.script_checksum) return ScriptVersion::current;
  return line.script_path == selector.script_path ? ScriptVersion::outdated
                                                  : ScriptVersion::unknown;
}

void sort_by_end_time(LineList& lines) {
  std::ranges::stable_sort(lines, {}, &IndexedLine::end_time);
}

HistoricalRun load_run(const LedgerIndex& index, const IndexedLine& first, LineList sisters,
                       SisterSelection selection) {
  HistoricalRun run{.first_line = index.read_line(first)};
  LedgerLine line = parse_ledger_line(run.first_line);
  run.record = std::move(line.record);
  run.array_index =
      first.local_array_index ? first.local_array_index : get_array_index(first.job_id);
  run.node_count = std::max(1, line.node_count.value_or(1));
  run.has_all_nodes = std::ssize(sisters) + 1 >= run.node_count;
  if (selection == SisterSelection::largest && !sisters.empty()) {
    sisters = {std::ranges::max(sisters, {}, &IndexedLine::peak_rss),
               std::ranges::max(sisters, {}, &IndexedLine::peak_process_vmem)};
  }
  for (const IndexedLine* sister : sisters) {
    NodeReport node = std::move(parse_ledger_line(index.read_line(*sister)).record.nodes.front());
    if (!std::ranges::contains(run.record.nodes, node.name, &NodeReport::name)) {
      run.record.nodes.push_back(std::move(node));
    }
  }
  compute_job_totals(run.record);
  return run;
}

std::vector<HistoricalRun> load_runs(const LedgerIndex& index, const LineList& first_lines,
                                     SisterSelection selection, const RunSelector& selector = {}) {
  std::unordered_map<std::string_view, LineList> sisters_by_run;
  for (const IndexedLine& line : index.get_lines()) {
    if (line.is_sister) sisters_by_run[line.run_id].push_back(&line);
  }
  std::vector<HistoricalRun> runs;
  for (const IndexedLine* line : first_lines) {
    try {
      runs.push_back(load_run(index, *line, sisters_by_run[line->run_id], selection));
      runs.back().script_version = get_script_version(*line, selector);
    } catch (const Error&) {
      continue;  // a damaged line must not hide the others
    }
  }
  return runs;
}

std::string_view get_job_number(std::string_view job_id) {
  return job_id.substr(0, job_id.find_first_of("[.-"));
}

/// An array is submitted whole, so its largest and its failed tasks count even if they ended early.
LineList select_highest_usage_tasks(std::span<const IndexedLine* const> older_lines,
                                    std::span<const IndexedLine* const> window) {
  std::set<std::string_view> job_numbers;
  for (const IndexedLine* line : window) job_numbers.insert(get_job_number(line->job_id));
  LineList tasks;
  for (const IndexedLine* line : older_lines) {
    if (line->job_id.contains('[') && job_numbers.contains(get_job_number(line->job_id))) {
      tasks.push_back(line);
    }
  }
  LineList extremes;
  const auto take_largest = [&](const auto& get_key) {
    const auto end = tasks.begin() + std::ssize(tasks | std::views::take(kExtremeTaskCount));
    std::ranges::partial_sort(tasks, end, std::greater{}, get_key);
    extremes.insert(extremes.end(), tasks.begin(), end);
    tasks.erase(tasks.begin(), end);
  };
  take_largest([](const IndexedLine* line) { return line->peak_rss; });
  take_largest([](const IndexedLine* line) { return line->peak_process_vmem; });
  take_largest(
      [](const IndexedLine* line) { return std::pair(line->is_memory_failure, line->peak_rss); });
  return extremes;
}

}  // namespace

std::vector<HistoricalRun> find_similar_runs(const std::filesystem::path& history_directory,
                                             const RunSelector& selector, WallTime now) {
  const LedgerIndex index({history_directory});
  LineList lines;
  RunSimilarity best_similarity = RunSimilarity::name_only;
  for (const IndexedLine& line : index.get_lines()) {
    if (line.is_sister || line.end_time + kHistoryRetention < now) continue;
    if (selector.needs_problem_size && !line.has_problem_size) continue;
    const RunSimilarity similarity = compute_similarity(line, selector);
    if (similarity > best_similarity) lines.clear();
    best_similarity = std::max(best_similarity, similarity);
    if (similarity == best_similarity) lines.push_back(&line);
  }
  sort_by_end_time(lines);
  if (lines.size() > kPredictionWindow) {
    const std::span all_lines(lines);
    const auto window = all_lines.last(kPredictionWindow);
    LineList selected =
        select_highest_usage_tasks(all_lines.first(lines.size() - window.size()), window);
    // The extremes replace the oldest runs, so that all are within predict_size()'s window.
    selected.append_range(window.subspan(selected.size()));
    sort_by_end_time(selected);
    lines = std::move(selected);
  }
  return load_runs(index, lines, SisterSelection::largest, selector);
}

bool matches_job_id(std::string_view job_id, std::string_view typed_id) {
  if (get_file_stem(job_id) != get_file_stem(typed_id)) return false;
  consume_token(job_id, '.');
  consume_token(typed_id, '.');
  return typed_id.empty() || is_same_host(job_id, typed_id);
}

std::vector<HistoricalRun> find_job_runs(const std::vector<std::filesystem::path>& directories,
                                         std::string_view typed_id) {
  const LedgerIndex index(directories, fmt::format("\"{}", get_job_number(typed_id)));
  LineList lines;
  for (const IndexedLine& line : index.get_lines()) {
    if (!line.is_sister && (matches_job_id(line.job_id, typed_id) ||
                            matches_job_id(get_array_parent_id(line.job_id), typed_id))) {
      lines.push_back(&line);
    }
  }
  if (lines.empty()) return {};
  sort_by_end_time(lines);
  // Another server, or `pbsmem run`, may have used the same number earlier.
  const IndexedLine* latest = lines.back();
  std::map<std::string_view, const IndexedLine*> latest_by_id;
  for (const IndexedLine* line : lines) latest_by_id[line->job_id] = line;
  std::erase_if(lines, [&](const IndexedLine* line) {
    return latest_by_id[line->job_id] != line ||
           get_array_parent_id(line->job_id) != get_array_parent_id(latest->job_id) ||
           !line->is_memory_failure;
  });
  if (lines.empty()) lines = {latest};
  return load_runs(index, lines, SisterSelection::all);
}

}  // namespace pbsmem

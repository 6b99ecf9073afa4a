#include "submission/resubmission.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "scheduler/adapter.hpp"
#include "scheduler/array_range.hpp"
#include "submission/past_advice.hpp"

namespace pbsmem {
namespace {

void replace_option(QsubCommand& command, char letter, const std::string& value) {
  std::erase_if(command.options,
                [letter](const QsubOption& option) { return option.letter == letter; });
  command.options.push_back({letter, value});
}

std::vector<QsubCommand> restrict_command_to_tasks(const QsubCommand& command, Scheduler scheduler,
                                                   const std::set<int>& indices) {
  const char letter = get_adapter(scheduler).get_traits().array_option;
  std::string slot_limit;
  for (const std::string& range : command.list_values(letter)) {
    slot_limit = range.substr(std::min(range.find('%'), range.size()));
  }
  std::vector<QsubCommand> commands;
  for (const std::string& range : format_array_ranges(scheduler, indices)) {
    replace_option(commands.emplace_back(command), letter, range + slot_limit);
  }
  return commands;
}

}  // namespace

std::expected<ResubmissionPlan, std::string> plan_resubmission(
    const std::vector<HistoricalRun>& runs) {
  const Record& latest = runs.back().record;
  const auto make_error = [&latest](std::string_view cause) {
    return std::unexpected(fmt::format("job {} {}", latest.job_id, cause));
  };
  if (latest.standalone) return make_error("was run by 'pbsmem run', not submitted with qsub");
  if (latest.interactive) return make_error("was interactive, so it has no script to submit");

  ResubmissionPlan plan;
  std::vector<const Record*> records;
  std::set<int> indices;
  std::string queue;
  for (const HistoricalRun& run : runs) {
    if (plan.submission.script_path.empty()) plan.submission = parse_submission(run.first_line);
    if (!run.record.recommendation.queue.empty()) queue = run.record.recommendation.queue;
    if (const auto index = get_array_index(run.record.job_id)) indices.insert(*index);
    records.push_back(&run.record);
  }
  const std::string request = merge_suggested_requests(records);
  if (request.empty()) {
    return make_error(
        fmt::format("has no suggested request for qsub -l; see 'pbsmem show {}'", latest.job_id));
  }
  auto command = parse_qsub_arguments(latest.scheduler, plan.submission.arguments);
  if (!command || command->script.empty()) {
    return make_error(fmt::format(
        "has no script path in the history, as when qsub reads its stdin; submit it with -l {}",
        request));
  }
  override_resources(*command, request);
  if (!queue.empty()) replace_option(*command, 'q', queue);
  // The job has run, so they were met, and the server refuses ids that it has forgotten.
  plan.has_removed_dependencies = remove_dependencies(*command);
  plan.commands = indices.empty() ? std::vector{*command}
                                  : restrict_command_to_tasks(*command, latest.scheduler, indices);
  return plan;
}

}  // namespace pbsmem

#include "monitor/step_table.hpp"

#include <algorithm>
#include <ranges>

namespace pbsmem {
namespace {

/// A command that succeeds below both of these is not recorded.
constexpr Bytes kMinStepRss = 16_MiB;
constexpr Seconds kMinStepDuration = 1s;

Seconds get_duration(const JobStep& step) { return step.end.value_or(Seconds::max()) - step.start; }

bool is_step_significant(const JobStep& step) {
  if (step.peak_rss >= kMinStepRss || is_crash_signal(step.signal)) return true;
  return !is_wrapper_program(step.program) &&
         (step.has_failed() || get_duration(step) >= kMinStepDuration);
}

void merge_usage(JobStep& total, const JobStep& step) {
  total.processes += step.processes;
  total.peak_rss = std::max(total.peak_rss, step.peak_rss);
  total.peak_vmem = std::max(total.peak_vmem, step.peak_vmem);
}

}  // namespace

StepTable::StepTable(const std::vector<JobStep>& resumed) {
  for (const JobStep& step : resumed) {
    if (step.end) {
      insert_step(finished_, step);
    } else {
      resumed_running_.push_back(step);
    }
  }
}

RunningProcess* StepTable::find_process(pid_t pid) {
  const auto found = running_.find(pid);
  return found == running_.end() ? nullptr : &found->second;
}

RunningProcess& StepTable::update_process(const ProcessObservation& observation, Seconds start,
                                          Seconds elapsed) {
  const auto [entry, is_new] = running_.try_emplace(observation.id.pid);
  RunningProcess& process = entry->second;
  JobStep& step = process.step;
  if (is_new || observation.is_new_program) {
    if (!is_new) {
      // What ran before an exec is a step of its own, or else this one's launcher.
      step.end = elapsed;
      const bool is_own_step = !process.never_execed && is_step_significant(step);
      if (is_own_step) insert_step(finished_, step);
      start = is_own_step || get_duration(step) >= kMinStepDuration ? elapsed : step.start;
    }
    process = {.step = {.program = std::string(observation.name.get_text()), .start = start},
               .parent = observation.parent,
               .never_execed = observation.never_execed};
    const RunningProcess* parent = find_process(process.parent);
    process.is_worker = parent != nullptr && !is_wrapper_program(step.program) &&
                        (process.never_execed || parent->step.program == step.program);
    if (parent != nullptr && process.never_execed) step.command = parent->step.command;
    const auto resumed = std::ranges::find(resumed_running_, step.program, &JobStep::program);
    if (!observation.forked_at && resumed != resumed_running_.end()) {
      step = *resumed;
      resumed_running_.erase(resumed);
    }
  }
  if (observation.peak_vmem > 0_B) {
    merge_usage(
        step,
        {.processes = 0, .peak_rss = observation.peak_rss, .peak_vmem = observation.peak_vmem});
  }
  return process;
}

void StepTable::finish_process(pid_t pid) {
  auto entry = running_.extract(pid);
  if (!entry) return;
  RunningProcess& process = entry.mapped();
  RunningProcess* parent = find_process(process.parent);
  if (parent != nullptr && process.never_execed) {
    merge_usage(parent->step, process.step);
  } else if (is_step_significant(process.step)) {
    insert_step(finished_, std::move(process.step));
  }
}

void StepTable::insert_step(StepMap& steps, JobStep step) {
  if (step.command.empty()) step.command = step.program;
  const auto [entry, is_new] =
      steps.try_emplace({step.command, step.exit_status, step.signal, step.end.has_value()}, step);
  JobStep& total = entry->second;
  if (!is_new) {
    merge_usage(total, step);
    total.start = std::min(total.start, step.start);
    total.end = std::max(total.end, step.end);
    total.stack_overflow |= step.stack_overflow;
    total.shm_full |= step.shm_full;
  }
  if (steps.size() >= 2 * kMaxSteps) prune_steps(steps);
}

/// Keeps, in turn, the latest failure, the largest by each measure, and the longest.
void StepTable::prune_steps(StepMap& steps) {
  StepMap kept;
  const auto keep_maximum = [&](auto get_rank) {
    if (steps.empty()) return;
    kept.insert(steps.extract(std::ranges::max_element(
        steps, {}, [&](const auto& entry) { return get_rank(entry.second); })));
  };
  while (!steps.empty() && kept.size() < kMaxSteps) {
    keep_maximum([](const JobStep& step) { return std::pair(step.has_failed(), step.end); });
    keep_maximum([](const JobStep& step) { return step.peak_rss; });
    keep_maximum([](const JobStep& step) { return step.peak_vmem; });
    keep_maximum(get_duration);
  }
  steps = std::move(kept);
}

std::vector<JobStep> StepTable::list_steps() const {
  StepMap steps = finished_;
  for (const JobStep& step : resumed_running_) insert_step(steps, step);
  for (const RunningProcess& process : running_ | std::views::values) {
    if (is_step_significant(process.step)) insert_step(steps, process.step);
  }
  if (steps.size() > kMaxSteps) prune_steps(steps);
  auto sorted = steps | std::views::values | std::ranges::to<std::vector>();
  std::ranges::stable_sort(sorted, {}, &JobStep::start);
  return sorted;
}

}  // namespace pbsmem

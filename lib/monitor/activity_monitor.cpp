#include "monitor/activity_monitor.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <ctime>
#include <ranges>

#include "base/error.hpp"
#include "monitor/command_line.hpp"

namespace pbsmem {
namespace {

constexpr auto kOpenRetryInterval = 10min;
constexpr auto kCloseTimeout = 2s;
constexpr auto kSampleRequestInterval = 500ms;
/// A process that fails within this time of a loss may have had a refusal among the lost events.
constexpr auto kLossWindow = 5s;
/// A process has no arguments while its exec is under way.
constexpr int kMaxCommandReads = 3;
/// Of small processes; a large one's arguments are always read.
constexpr int kMaxCommandReadsPerSecond = 64;
constexpr Bytes kLargeProcessRss = 32_MiB;

std::optional<Seconds> read_process_cpu_time(pid_t pid) {
  clockid_t clock{};
  timespec time{};
  if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &time) != 0) return {};
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

class ActivityMonitor::JobRecorder final : public JobObserver,
                                           public std::enable_shared_from_this<JobRecorder> {
 public:
  JobRecorder(NodeMonitor& node, const JobMonitor& job, const Measurement& resumed)
      : refusals(resumed.allocation_failures.value_or(std::vector<AllocationFailure>{})),
        is_trace_incomplete(resumed.allocation_failures.has_value()),
        node_(node),
        job_(job),
        steps_(resumed.steps) {}

  void handle_process_sample(const ProcessObservation& observation, Seconds elapsed) override {
    RunningProcess& process = update_process(observation, elapsed);
    apply_trace(observation.id.pid);
    if (!process.step.command.empty() || process.command_read_count >= kMaxCommandReads ||
        (command_read_budget_ <= 0 && observation.rss < kLargeProcessRss)) {
      return;
    }
    --command_read_budget_;
    ++process.command_read_count;
    unread_commands_.emplace_back(observation.id, process.step.program);
  }

  void handle_process_exit(const ProcessObservation& observation,
                           const std::optional<ExitEvent>& exit, Seconds elapsed) override {
    const pid_t pid = observation.id.pid;
    JobStep& step = update_process(observation, elapsed).step;
    step.end = elapsed;
    if (exit) {
      const int status = exit->wait_status;
      (WIFSIGNALED(status) ? step.signal : step.exit_status) =
          WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status);
      if (observation.forked_at) {
        step.end = std::clamp(job_.get_elapsed(*observation.forked_at + exit->lifetime), step.start,
                              std::max(step.start, elapsed));
      }
    }
    if (tracer != nullptr) {
      // Every exit of this sample has happened by its first callback.
      if (!std::exchange(has_drained_, true)) tracer->list_traced_pids();
      apply_trace(pid, step.end);
      const auto loss_time = step.has_failed() ? tracer->get_loss_time() : std::nullopt;
      // A process that started after a loss had no event among the lost ones. The job's shell has
      // no fork event.
      const Seconds start = observation.forked_at ? job_.get_elapsed(*observation.forked_at) : 0s;
      const Seconds loss = loss_time ? job_.get_elapsed(*loss_time) : 0s;
      const bool follows_loss = loss_time && loss > start && *step.end - loss < kLossWindow;
      // The prologue does not wait for a sampler that it has just started.
      const Seconds untraced_time = job_.get_elapsed(trace_start);
      const bool predates_trace = step.has_failed() && !is_wrapper_program(step.program) &&
                                  step.start < untraced_time &&
                                  *step.end - untraced_time < kLossWindow;
      is_trace_incomplete = is_trace_incomplete || follows_loss || predates_trace;
      refusals.record_exit(pid, step);
    }
    // A runtime may handle a fault and continue.
    step.stack_overflow = step.stack_overflow && step.has_failed();
    step.shm_full = step.shm_full && step.has_failed();
    steps_.finish_process(pid);
  }

  void handle_sample_end(Seconds elapsed) override {
    has_drained_ = false;
    if (!unread_commands_.empty()) read_commands();
    if (elapsed - last_refresh_ < 1s) return;
    last_refresh_ = elapsed;
    command_read_budget_ = kMaxCommandReadsPerSecond;
    for (const pid_t pid : refusals.list_running_pids()) {
      if (const auto time = read_process_cpu_time(pid))
        refusals.record_cpu_time(pid, *time, elapsed);
    }
  }

  void fill_measurement(Measurement& measurement) const override {
    measurement.steps = steps_.list_steps();
    if (tracer == nullptr && !is_trace_incomplete) return;
    measurement.allocation_failures = refusals.list_failures();
    measurement.trace_incomplete = is_trace_incomplete;
  }

  /// False if the process has exited or called exec since its last sample.
  bool is_process_current(pid_t pid) {
    const RunningProcess* process = steps_.find_process(pid);
    const auto stat = node_.get_procfs().read_stat(pid);
    return process != nullptr && stat && !stat->zombie &&
           stat->name.get_text() == process->step.program;
  }

  /// Moves the trace of a process that has been sampled into the tables.
  void apply_trace(pid_t pid, std::optional<Seconds> exit_time = {}) {
    RunningProcess* process = steps_.find_process(pid);
    if (process == nullptr) return;
    auto trace = tracer != nullptr ? tracer->release_trace(pid) : std::nullopt;
    // An older trace is of the pid's previous owner.
    if (!trace || job_.get_elapsed(trace->update_time) < process->step.start - 1s) return;
    if (!trace->command.empty()) set_command(pid, *process, std::move(trace->command));
    process->step.stack_overflow |= trace->stack_overflow;
    process->step.shm_full |= trace->shm_full;
    for (const auto& [time, refusal] : trace->refusals) {
      const Seconds at = std::min(job_.get_elapsed(time), exit_time.value_or(Seconds::max()));
      refusals.add_refusal(refusal, *process, at, trace->state);
    }
  }

  AllocationTracer* tracer = nullptr;  ///< null if the job is not traced
  Instant trace_start;
  Instant next_sample_request;
  RefusalTable refusals;
  bool is_trace_incomplete;

 private:
  RunningProcess& update_process(const ProcessObservation& observation, Seconds elapsed) {
    const Seconds start =
        observation.forked_at ? job_.get_elapsed(*observation.forked_at) : elapsed;
    return steps_.update_process(observation, std::max(start, Seconds{}), elapsed);
  }

  void set_command(pid_t pid, RunningProcess& process, std::string command) {
    refusals.set_command(pid, command);
    process.step.command = std::move(command);
  }

  void read_commands() {
    const auto processes = std::exchange(unread_commands_, {});
    node_.get_measurement_pool().submit_task(
        [proc = node_.get_shared_procfs(), processes] {
          std::vector<std::string> commands;
          commands.reserve(processes.size());
          for (const ProcessId id : processes | std::views::keys) {
            commands.push_back(read_command_line(*proc, id));
          }
          return commands;
        },
        [weak = weak_from_this(), processes](std::optional<std::vector<std::string>> commands) {
          const auto self = weak.lock();
          for (std::size_t i = 0; self && commands && i < processes.size(); ++i) {
            const auto& [id, program] = processes[i];
            RunningProcess* process = self->steps_.find_process(id.pid);
            if (process != nullptr && process->step.program == program && !(*commands)[i].empty()) {
              self->set_command(id.pid, *process, std::move((*commands)[i]));
            }
          }
        });
  }

  NodeMonitor& node_;
  const JobMonitor& job_;
  StepTable steps_;
  std::vector<std::pair<ProcessId, std::string>> unread_commands_;  ///< with their program names
  int command_read_budget_ = kMaxCommandReadsPerSecond;
  Seconds last_refresh_{};
  bool has_drained_ = false;
};

void ActivityMonitor::handle_job_added(const std::shared_ptr<JobMonitor>& job,
                                       const Measurement& resumed) {
  const auto recorder = std::make_shared<JobRecorder>(node_, *job, resumed);
  recorders_[job.get()] = recorder;
  job->add_observer(recorder);
  if (job->get_selector().is_traced) start_tracing(*recorder, resumed.peaks.rss.has_value());
}

ActivityMonitor::~ActivityMonitor() {
  if (tracer_closed_.valid()) tracer_closed_.wait_for(kCloseTimeout);
}

void ActivityMonitor::open_tracer() {
  if (!tracer_ && node_.has_process_events() && Clock::now() >= next_open_time_) {
    try {
      auto source = AllocationFailureSource::open_source();
      if (!source) throw Error(source.error());
      tracer_ = std::make_shared<AllocationTracer>(*std::move(source), node_.get_shared_procfs());
      open_time_ = Clock::now();
    } catch (const Error& error) {
      next_open_time_ = Clock::now() + kOpenRetryInterval;
      node_.get_measurement_pool().submit_log_message(
          Severity::info, std::string("refused allocations are not traced: ") + error.what());
    }
  }
}

void ActivityMonitor::start_tracing(JobRecorder& recorder, bool is_late) {
  open_tracer();
  recorder.tracer = tracer_.get();
  recorder.trace_start = open_time_;
  if (tracer_ && is_late) recorder.is_trace_incomplete = true;
}

void ActivityMonitor::handle_job_removed(const JobMonitor& job) {
  if (const auto entry = recorders_.extract(&job)) entry.mapped()->tracer = nullptr;
  const auto is_traced = [](const auto& entry) { return entry.second->tracer != nullptr; };
  if (!tracer_ || std::ranges::any_of(recorders_, is_traced)) return;
  std::promise<void> closed;
  tracer_closed_ = closed.get_future();
  // Closing the events takes several RCU grace periods, which the epilogue need not wait for.
  node_.get_measurement_pool().submit_task(
      [tracer = std::move(tracer_), closed = std::move(closed)]() mutable {
        tracer.reset();
        closed.set_value();
        return true;
      },
      [](std::optional<bool>) {});
}

Instant ActivityMonitor::process_events(Instant now) {
  for (const auto& [job, recorder] : recorders_) {
    // Opening the tracer may have failed when the job was added.
    if (recorder->tracer == nullptr && job->get_selector().is_traced) {
      start_tracing(*recorder, job->get_peaks().rss.has_value());
    }
  }
  for (const pid_t pid : tracer_ ? tracer_->list_traced_pids() : std::vector<pid_t>{}) {
    const auto job = node_.find_job(pid);
    const auto recorder = recorders_.find(job.get());
    if (recorder == recorders_.end() || recorder->second->tracer == nullptr) continue;
    if (recorder->second->is_process_current(pid)) {
      recorder->second->apply_trace(pid);
    } else if (now >= recorder->second->next_sample_request) {
      recorder->second->next_sample_request = now + kSampleRequestInterval;
      job->request_sample();
    }
  }
  return Instant::max();
}

}  // namespace pbsmem

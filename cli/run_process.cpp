#include "cli/run_process.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "base/foreground_process.hpp"
#include "base/subprocess.hpp"
#include "cli/run_output.hpp"
#include "cli/run_signals.hpp"
#include "kernel/control.hpp"
#include "monitor/activity_monitor.hpp"

namespace pbsmem::cli {
namespace {

/// Detects OOM kills from the kernel's counter, where its log is unreadable. The counter is the
/// whole node's, so only an increase just before a SIGKILL of one of our processes is evidence.
class OomKillCounter {
 public:
  void poll_counter(Instant now) {
    if (now - read_time_ >= 250ms) read_counter(now);
  }

  bool has_recent_kill(Instant now, Bytes victim_size) {
    read_counter(now);
    // A victim frees its memory before it can be reaped.
    return increase_time_ && now - *increase_time_ < 1s + 1s * (victim_size / 4_GiB);
  }

 private:
  void read_counter(Instant now) {
    read_time_ = now;
    const auto count = count_oom_kills();
    if (count > std::exchange(count_, count)) increase_time_ = now;
  }

  std::optional<std::int64_t> count_ = count_oom_kills();
  Instant read_time_;
  std::optional<Instant> increase_time_;
};

/// Measures this process's descendants.
class LocalMonitor {
 public:
  LocalMonitor(Seconds sample_interval, bool traces_allocations) {
    auto activity = std::make_unique<ActivityMonitor>(node_monitor_);
    if (traces_allocations) activity->open_tracer();
    node_monitor_.add_observer(std::move(activity));
    start_time_ = Clock::now();
    job_monitor_ = node_monitor_.add_job({.reaper = getpid(),
                                          .may_run_as_root = true,
                                          .is_traced = traces_allocations,
                                          .interval = sample_interval},
                                         start_time_, start_time_);
    if (!node_monitor_.can_read_oom_log()) oom_counter_.emplace();
  }

  void add_root_process(pid_t pid) { job_monitor_->add_process(pid, getpid(), start_time_); }

  /// Samples until `fd` is readable or `deadline` passes.
  void sample_job_until(int fd, Deadline deadline) {
    std::vector<pollfd> requests{{fd, POLLIN, 0}, {node_monitor_.get_wakeup_fd(), POLLIN, 0}};
    while (requests.front().revents == 0 && Clock::now() < deadline) {
      if (oom_counter_) oom_counter_->poll_counter(Clock::now());
      poll_until(requests, std::min(deadline, node_monitor_.run_due_tasks(Clock::now())));
    }
    // A zombie still shows its children's page faults.
    job_monitor_->request_sample();
    node_monitor_.run_due_tasks(Clock::now());
  }

  void record_exit(int exit_status, Bytes peak_rss) {
    job_monitor_->record_process_peak(peak_rss);
    if (oom_counter_ && exit_status == 128 + SIGKILL) {
      is_oom_killed_ |= oom_counter_->has_recent_kill(Clock::now(), peak_rss);
    }
  }

  MeasurementSnapshot finish_measurement() {
    MeasurementSnapshot snapshot = node_monitor_.remove_job(job_monitor_, Clock::now());
    if (is_oom_killed_) snapshot.measurement.oom_kill.emplace();
    return snapshot;
  }

 private:
  NodeMonitor node_monitor_{std::make_shared<ProcFs>(), ProcessEventSource::open_sockets()};
  Instant start_time_;
  std::shared_ptr<JobMonitor> job_monitor_;
  std::optional<OomKillCounter> oom_counter_;
  bool is_oom_killed_ = false;
};

/// Stops monitoring at the first exception, which must not orphan the job.
void call_monitor(std::optional<LocalMonitor>& monitor, const auto& operation) {
  try {
    if (monitor) operation(*monitor);
  } catch (const std::exception& error) {
    monitor.reset();
    print_warning(fmt::format("measuring failed, and the job continues: {}", error.what()));
  }
}

int wait_for_job(pid_t job_pid, SignalForwarder& signals, std::optional<LocalMonitor>& monitor) {
  for (std::optional<int> job_status;;) {
    const Deadline deadline = std::min(signals.forward_signals(job_pid), Clock::now() + 1h);
    int wait_status = 0;
    rusage usage{};
    for (pid_t pid = 0; (pid = wait4(-1, &wait_status, WNOHANG | WUNTRACED, &usage)) > 0;) {
      if (WIFSTOPPED(wait_status)) {
        if (pid == job_pid) signals.handle_job_stop(job_pid);
        continue;
      }
      const int status = convert_to_shell_status(wait_status);
      call_monitor(monitor, [&](LocalMonitor& active) {
        active.record_exit(status, 1_KiB * usage.ru_maxrss);
      });
      if (pid == job_pid) job_status = status;
    }
    if (job_status) return *job_status;
    call_monitor(monitor, [&](LocalMonitor& active) {
      active.sample_job_until(signals.get_signal_fd(), deadline);
    });
    std::vector<pollfd> requests{{signals.get_signal_fd(), POLLIN, 0}};
    if (!monitor) poll_until(requests, deadline);
  }
}

}  // namespace

ProcessLimits apply_inherited_limits(ProcessLimits limits) {
  for (const auto& [resource, size] :
       {std::pair(RLIMIT_AS, &limits.address_space), std::pair(RLIMIT_DATA, &limits.data)}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) != 0 || std::cmp_greater(limit.rlim_cur, kMaxSize.count()))
      continue;
    const Bytes inherited_size(static_cast<std::int64_t>(limit.rlim_cur));
    *size = std::min(size->value_or(inherited_size), inherited_size);
  }
  return limits;
}

std::expected<RunResult, std::error_code> run_local_job(const LocalJob& job,
                                                        const ProcessLimits& limits,
                                                        const Config& config) {
  const std::vector<int> inherited_pipes = list_inherited_pipes();
  SignalForwarder signals;
  // Orphans then remain descendants, and wait4 reports their peaks.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // The monitor keeps descriptors open for each process.
  rlimit inherited_file_limit{};
  getrlimit(RLIMIT_NOFILE, &inherited_file_limit);
  const rlimit raised_file_limit{inherited_file_limit.rlim_max, inherited_file_limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &raised_file_limit);
  OutputCapture output;
  std::optional<LocalMonitor> monitor(
      std::in_place, config.interval,
      config.trace_allocations && apply_inherited_limits(limits) != ProcessLimits{});

  const Instant start_time = Clock::now();
  const auto pid = start_foreground_process(job.get_argv(), job.get_job().variables, [&] {
    output.redirect_streams();
    signals.restore_inherited_state();
    setrlimit(RLIMIT_NOFILE, &inherited_file_limit);
    for (const auto& [kind, size] : {std::pair(MemoryLimit::address_space, limits.address_space),
                                     std::pair(MemoryLimit::data, limits.data)}) {
      // Lowering one's own limit cannot fail.
      if (size) std::ignore = lower_resource_limit(0, kind, *size, LimitScope::soft_and_hard);
    }
  });
  if (!pid) return std::unexpected(pid.error());
  output.close_writers();
  for (const int fd : inherited_pipes) replace_with_null_device(fd);
  call_monitor(monitor, [&](LocalMonitor& active) {
    active.add_root_process(*pid);
    active.sample_job_until(signals.get_signal_fd(), Clock::now());
  });

  RunResult result{.exit_status = wait_for_job(*pid, signals, monitor)};
  const Seconds walltime = Clock::now() - start_time;
  call_monitor(monitor,
               [&](LocalMonitor& active) { result.snapshot = active.finish_measurement(); });
  result.snapshot.elapsed = walltime;
  result.snapshot.complete = true;
  result.is_interrupted = signals.has_terminal_interrupt() && result.exit_status == 128 + SIGINT;
  output.finish_capture(result.output_scan, result.snapshot.outputs);
  return result;
}

}  // namespace pbsmem::cli

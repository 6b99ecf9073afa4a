#include "monitor/allocation_tracer.hpp"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <ranges>
#include <set>

#include "base/error.hpp"
#include "monitor/command_line.hpp"

namespace pbsmem {
namespace {

/// The thread's share of a core, and how much it may use at once.
constexpr double kTracerCpuShare = 0.004;
constexpr Seconds kTracerCpuBurst = 20ms;
constexpr auto kIsolatedPollInterval = 250ms;
/// A trace that no job has taken by then is of a process outside the jobs.
constexpr auto kTraceTimeout = 30s;
constexpr std::size_t kMaxTraces = 4096;
constexpr std::size_t kMaxRefusalsPerTrace = 64;
constexpr std::size_t kMaxStateReadsPerDrain = 16;
/// mlockall makes the whole stack resident.
constexpr std::size_t kTracerStackBytes = 256 << 10;

bool is_shm_full() {
  struct statvfs sizes{};
  return statvfs("/dev/shm", &sizes) == 0 && sizes.f_blocks > 0 &&
         sizes.f_bavail <= sizes.f_blocks / 100;
}

void append_refusal(ProcessTrace& trace, const RefusalEvent& refusal, Instant now) {
  auto& refusals = trace.refusals;
  if (refusals.size() == kMaxRefusalsPerTrace) {
    // The first refusals have the size, and the last ones the outcome.
    const auto middle = refusals.begin() + kMaxRefusalsPerTrace / 2;
    std::next(middle)->second.count += middle->second.count;
    refusals.erase(middle);
  }
  refusals.emplace_back(now, refusal);
  if (trace.state && refusal.kind != MappingKind::malloc_arena) trace.state->peak_rss.reset();
}

}  // namespace

AllocationTracer::AllocationTracer(std::unique_ptr<AllocationFailureSource> source,
                                   std::shared_ptr<const ProcFs> proc)
    : proc_(std::move(proc)), source_(std::move(source)) {
  const auto run_thread = [](void* self) -> void* {
    try {
      static_cast<AllocationTracer*>(self)->run_drain_loop();
    } catch (const std::exception& error) {
      // list_traced_pids() still drains the source.
      log_message(Severity::error, std::string("allocation tracer stopped: ") + error.what());
    }
    return nullptr;
  };
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kTracerStackBytes);
  // The thread inherits the mask, and must not receive the program's signals.
  sigset_t all_signals;
  sigset_t previous_mask;
  sigfillset(&all_signals);
  pthread_sigmask(SIG_SETMASK, &all_signals, &previous_mask);
  const int error = pthread_create(&thread_, &attributes, run_thread, this);
  pthread_sigmask(SIG_SETMASK, &previous_mask, nullptr);
  pthread_attr_destroy(&attributes);
  errno = error;
  if (error != 0) throw_errno("pthread_create for the allocation tracer");
}

AllocationTracer::~AllocationTracer() {
  // Closing would not do: a forked child may hold the descriptor.
  std::ignore = write(stop_pipe_.writer.get(), "", 1);
  pthread_join(thread_, nullptr);
}

void AllocationTracer::run_drain_loop() {
  ThreadPool command_readers;
  std::vector<pollfd> stop_fds{{stop_pipe_.reader.get(), POLLIN, 0}};
  std::vector<pollfd> fds = source_->list_poll_fds();
  fds.append_range(stop_fds);
  fds.push_back({command_readers.get_completion_fd(), POLLIN, 0});
  Instant budget_time = Clock::now();  // when the CPU time used so far will have been earned
  Clock::duration cpu_time = get_thread_cpu_time();
  const auto scale_to_wall_time = [](Seconds cpu) {
    return std::chrono::duration_cast<Clock::duration>(cpu / kTracerCpuShare);
  };
  while (true) {
    command_readers.run_completions();
    const Instant now = Clock::now();
    std::unique_lock lock(mutex_);
    drain_source(now);
    for (const ProcessId process : std::exchange(unread_commands_, {})) {
      command_readers.submit_task(
          [proc = proc_, process] { return read_command_line(*proc, process); },
          [this, process](std::optional<std::string> command) {
            const std::scoped_lock guard(mutex_);
            if (!command || command->empty()) return;
            traces_[process.pid].command = *std::move(command);
            traces_[process.pid].update_time = Clock::now();
          });
    }
    const bool has_isolated_threads = source_->isolate_high_rate_threads(now);
    lock.unlock();

    const Clock::duration previous_cpu_time = std::exchange(cpu_time, get_thread_cpu_time());
    budget_time = std::max(budget_time, now) + scale_to_wall_time(cpu_time - previous_cpu_time);
    if (poll_until(stop_fds, budget_time - scale_to_wall_time(kTracerCpuBurst))) return;
    poll_until(fds, std::min(command_readers.add_thread_if_stalled(),
                             now + (has_isolated_threads ? kIsolatedPollInterval : 1h)));
  }
}

void AllocationTracer::drain_source(Instant now) {
  const TraceBatch batch = source_->drain_events(now);
  if (batch.lost) loss_time_ = now;
  std::erase_if(
      traces_, [now](const auto& entry) { return now - entry.second.update_time > kTraceTimeout; });
  ProcessTrace discarded;
  const auto get_trace = [&](pid_t pid) -> ProcessTrace& {
    if (traces_.size() >= kMaxTraces && !traces_.contains(pid)) {
      loss_time_ = now;
      return discarded;
    }
    ProcessTrace& trace = traces_[pid];
    trace.update_time = now;
    return trace;
  };
  std::set<pid_t> pids_to_read;
  for (const RefusalEvent& refusal : batch.refusals) {
    append_refusal(get_trace(refusal.pid), refusal, now);
    if (!refusal.is_flood && refusal.kind != MappingKind::malloc_arena) {
      pids_to_read.insert(refusal.pid);
    }
  }
  for (const pid_t pid : batch.stack_overflows) get_trace(pid).stack_overflow = true;
  for (const pid_t pid : batch.bus_errors) get_trace(pid).shm_full = is_shm_full();
  for (const pid_t pid : pids_to_read | std::views::take(kMaxStateReadsPerDrain)) {
    const auto status = proc_->read_status(pid);
    const auto limits = proc_->read_limits(pid);
    const auto stat = proc_->read_stat(pid);
    if (!status || !status->has_memory || !limits || !stat) continue;
    get_trace(pid).state = {status->vmem,          status->data, status->rss,     stat->threads,
                            limits->address_space, limits->data, status->peak_rss};
    if (unread_commands_.size() < kMaxStateReadsPerDrain) unread_commands_.push_back(stat->id);
  }
}

std::vector<pid_t> AllocationTracer::list_traced_pids() {
  const std::scoped_lock lock(mutex_);
  drain_source(Clock::now());
  return traces_ | std::views::keys | std::ranges::to<std::vector>();
}

std::optional<ProcessTrace> AllocationTracer::release_trace(pid_t pid) {
  const std::scoped_lock lock(mutex_);
  auto entry = traces_.extract(pid);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

std::optional<Instant> AllocationTracer::get_loss_time() {
  const std::scoped_lock lock(mutex_);
  return loss_time_;
}

}  // namespace pbsmem

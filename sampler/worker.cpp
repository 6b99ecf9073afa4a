#include "sampler/worker.hpp"

#include <fmt/format.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "kernel/control.hpp"
#include "lifecycle/sampler_exec.hpp"
#include "monitor/activity_monitor.hpp"
#include "sampler/helper_tasks.hpp"
#include "sampler/isolation.hpp"

namespace pbsmem {
namespace {

class SystemClock final : public SamplerClock {
 public:
  Instant get_time() const override { return Clock::now(); }
  bool wait_for_events(std::vector<pollfd>& descriptors, Deadline deadline) override {
    return poll_until(descriptors, deadline);
  }
};

/// The worker has threads, so the supervisor forks on its behalf.
class SupervisorLauncher final : public ProcessLauncher {
 public:
  SupervisorLauncher(NodeMonitor& monitor, int task_fd) : monitor_(monitor), task_fd_(task_fd) {}

  bool launch_task(const HelperTask& task) override {
    const std::string packet = encode_helper_task(task);
    if (send(task_fd_, packet.data(), packet.size(), MSG_NOSIGNAL) >= 0) return true;
    const std::string cause = std::generic_category().message(errno);
    monitor_.get_thread_pool().submit_log_message(
        Severity::error, fmt::format("sampler: sending a helper task for job '{}' failed: {}",
                                     task.checkpoint.job.id, cause));
    return false;
  }
  bool send_signal(ProcessId process, int signal) override {
    return signal_process(monitor_.get_procfs(), process, signal);
  }
  bool set_address_space_limit(ProcessId process, Bytes size) override {
    return limit_address_space(monitor_.get_procfs(), process, size).has_value();
  }
  void lock_own_memory() override { lock_memory(); }

 private:
  NodeMonitor& monitor_;
  int task_fd_;
};

}  // namespace

/// The child of a threaded process may make only async-signal-safe calls. A plain exec is the
/// fallback because it waits for threads that are blocked in the kernel.
void start_new_supervisor(const WorkerContext& context) {
  if (fork() > 0) return;
  setsid();
  exec_sampler(context.paths.program, context.store);
  _exit(1);
}

bool read_termination_signal(int signal_fd) {
  bool has_termination_signal = false;
  for (signalfd_siginfo info{}; read(signal_fd, &info, sizeof info) > 0;) {
    has_termination_signal |= info.ssi_signo != SIGCHLD;
  }
  return has_termination_signal;
}

WorkerExitCode run_worker(const WorkerContext& context, int task_fd) {
  NodeMonitor monitor(std::make_shared<ProcFs>(), ProcessEventSource::open_sockets());
  monitor.add_observer(std::make_unique<ActivityMonitor>(monitor));
  SystemClock clock;
  SupervisorLauncher launcher(monitor, task_fd);
  const SamplerContext sampler{monitor, clock, launcher, context.store, context.timeouts};
  SamplerEventLoop loop(sampler, context.paths, kListenerFd);
  for (;; ++*context.heartbeat_counter) {
    std::array<pollfd, 2> descriptors{{{context.signal_fd, POLLIN, 0}, {task_fd, 0, 0}}};
    if (const auto exit_code = loop.run_iteration(descriptors)) return *exit_code;
    const auto& [signals, supervisor] = descriptors;
    if (signals.revents != 0) {
      if (read_termination_signal(context.signal_fd)) {
        loop.save_final_checkpoints(false);
        loop.export_final_metrics();
        return WorkerExitCode::terminated;
      }
      while (waitpid(-1, nullptr, WNOHANG) > 0) {
      }
    }
    if (supervisor.revents != 0) {
      loop.save_final_checkpoints(true);
      start_new_supervisor(context);
      return WorkerExitCode::upgrade;
    }
  }
}

}  // namespace pbsmem

#include "sampler/supervisor.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "delivery/user_task.hpp"
#include "lifecycle/sampler_exec.hpp"
#include "sampler/helper_tasks.hpp"
#include "sampler/isolation.hpp"
#include "sampler/worker.hpp"
#include "store/counters.hpp"

namespace pbsmem {
namespace {

constexpr int kMaxImmediateCrashCount = 10;
constexpr std::size_t kMaxPendingTaskCount = 1024;
constexpr auto kForkRetryInterval = 1s;

Fd open_signal_fd() {
  const sigset_t signals = make_signal_set({SIGTERM, SIGINT, SIGCHLD});
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  for (const int number : {SIGPIPE, SIGHUP, SIGXFSZ}) signal(number, SIG_IGN);
  return Fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

class WorkerProcess {
 public:
  /// Forks the worker. `pending_tasks` outlives it, for tasks whose fork failed.
  WorkerProcess(const WorkerContext& context, std::deque<std::string>& pending_tasks)
      : context_(context), pending_tasks_(pending_tasks) {
    std::array<int, 2> fds{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fds.data()) != 0) {
      throw_errno("socketpair");
    }
    task_socket_ = Fd(fds[0]);
    const Fd worker_socket(fds[1]);
    const int buffer_size = 8 << 20;
    setsockopt(worker_socket.get(), SOL_SOCKET, SO_SNDBUFFORCE, &buffer_size, sizeof buffer_size);
    pid_ = fork();
    if (pid_ < 0) throw_errno("fork");
    if (pid_ > 0) return;
    try {
      task_socket_.reset();
      _exit(std::to_underlying(run_worker(context, worker_socket.get())));
    } catch (const std::exception& error) {
      log_message(Severity::error, fmt::format("sampler: {}", error.what()));
    }
    _exit(1);
  }

  /// Launches helper tasks until the worker exits. One that stalls is killed, and not waited for.
  int wait_for_exit() {
    constexpr int kHeartbeatCheckCount = 30;
    std::uint64_t heartbeat = *context_.heartbeat_counter;
    bool is_terminating = false;
    std::optional<int> status;
    // Counts timeouts, not time, so that a suspension of the whole node is not a stall.
    for (int missed_count = 0; !status && missed_count < kHeartbeatCheckCount;) {
      std::array<pollfd, 2> descriptors{
          {{context_.signal_fd, POLLIN, 0}, {task_socket_.get(), POLLIN, 0}}};
      // Wakes up less often while the worker is healthy and no task is pending.
      const int step_count = pending_tasks_.empty() ? kHeartbeatCheckCount / 2 : 1;
      const Deadline deadline =
          Clock::now() + context_.timeouts.worker_stall * step_count / kHeartbeatCheckCount;
      if (poll(descriptors.data(), descriptors.size(), get_poll_timeout_ms(deadline)) == 0) {
        const std::uint64_t previous = std::exchange(heartbeat, *context_.heartbeat_counter);
        missed_count = heartbeat == previous ? missed_count + step_count : 0;
      }
      if (read_termination_signal(context_.signal_fd)) {
        is_terminating = true;
        kill(pid_, SIGTERM);
      }
      status = reap_children();
      launch_tasks();
    }
    if (!status) kill(pid_, SIGKILL);
    return is_terminating ? std::to_underlying(WorkerExitCode::terminated)
                          : status.value_or(128 + SIGKILL);
  }

 private:
  /// Returns the worker's status if it has exited.
  std::optional<int> reap_children() const {
    std::optional<int> worker_status;
    int status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (pid == pid_) worker_status = convert_to_shell_status(status);
    }
    return worker_status;
  }

  void launch_tasks() {
    while (task_socket_) {
      const ssize_t size = recv(task_socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
      if (size == 0) task_socket_.reset();
      if (size <= 0) break;
      if (pending_tasks_.size() == kMaxPendingTaskCount) pending_tasks_.pop_front();
      std::string& packet = pending_tasks_.emplace_back(size, '\0');
      recv(task_socket_.get(), packet.data(), packet.size(), 0);
    }
    launch_pending_tasks(pending_tasks_, [this](const std::string& packet) {
      run_detached_function([&] {
        run_helper_task(decode_helper_task(packet), context_.store, context_.paths,
                        context_.timeouts);
      });
    });
  }

  const WorkerContext& context_;
  std::deque<std::string>& pending_tasks_;
  Fd task_socket_;
  pid_t pid_ = 0;
};

void run_supervisor(const CheckpointStore& store, const SamplerTimeouts& timeouts) {
  const Fd signal_fd = open_signal_fd();
  fcntl(kListenerFd, F_SETFD, FD_CLOEXEC);
  void* shared_page = mmap(nullptr, sizeof(std::uint64_t), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (shared_page == MAP_FAILED) throw_errno("mmap");
  const WorkerContext context{
      store,
      {std::filesystem::read_symlink("/proc/self/exe"), ConfigFile::get_default_path()},
      timeouts,
      signal_fd.get(),
      new (shared_page) std::atomic<std::uint64_t>};
  try {
    replace_file(store.get_pid_file_path(), fmt::format("{}\n", getpid()), 0644);
  } catch (const Error& error) {
    log_message_async(Severity::warning, error.what());
  }

  std::deque<std::string> pending_tasks;
  const auto fork_and_wait = [&] {
    if (read_termination_signal(context.signal_fd)) {
      return WorkerResult{std::to_underlying(WorkerExitCode::terminated)};
    }
    const Instant start = Clock::now();
    const int status = WorkerProcess(context, pending_tasks).wait_for_exit();
    return WorkerResult{status, Clock::now() - start};
  };
  const auto delay_restart = [&store](const std::string& reason, Clock::duration delay) {
    log_message_async(Severity::error, reason);
    // In a child, since the state directory may be what stalled the worker.
    std::ignore = FallibleTask([&store] {
                    increment_counter(store.get_path(), CounterFamily::worker_restart, "",
                                      Clock::now() + 100ms);
                    return "";
                  }).wait_for_result(Clock::now() + 200ms);
    std::this_thread::sleep_for(delay);
  };
  switch (supervise_workers({fork_and_wait, delay_restart})) {
    case WorkerExitCode::idle: return;
    case WorkerExitCode::terminated: return remove_socket_and_pid_file(store);
    case WorkerExitCode::upgrade:
      exec_sampler(context.paths.program, store);
      throw_errno(fmt::format("exec {}", context.paths.program.native()));
  }
}

}  // namespace

void launch_pending_tasks(std::deque<std::string>& packets,
                          const std::function<void(const std::string&)>& launch) {
  try {
    for (; !packets.empty(); packets.pop_front()) launch(packets.front());
  } catch (const Error&) {
    return;  // logging needs a fork too
  }
}

WorkerExitCode supervise_workers(const RestartActions& actions) {
  for (int crash_count = 0; crash_count < kMaxImmediateCrashCount;) {
    WorkerResult result;
    try {
      result = actions.run_worker();
    } catch (const Error& error) {
      actions.delay_restart(fmt::format("sampler: starting the worker failed: {}", error.what()),
                            kForkRetryInterval);
      continue;
    }
    using enum WorkerExitCode;
    for (const WorkerExitCode code : {idle, upgrade, terminated}) {
      if (result.status == std::to_underlying(code)) return code;
    }
    crash_count = result.lifetime < 1s ? crash_count + 1 : 0;
    actions.delay_restart(
        fmt::format("sampler: the worker exited with status {}, and is restarted", result.status),
        20ms * crash_count * crash_count);
  }
  return WorkerExitCode::terminated;
}

int run_sampler(int argc, char** argv, const SamplerTimeouts& timeouts) {
  try {
    if (argc == 2 && std::string_view(argv[1]) == "--version") {
      fmt::print("pbsmem {}\n", PBSMEM_VERSION);
      return 0;
    }
    int is_listening = 0;
    socklen_t size = sizeof is_listening;
    if (argc != 2 ||
        getsockopt(kListenerFd, SOL_SOCKET, SO_ACCEPTCONN, &is_listening, &size) != 0) {
      fmt::print(stderr, "The sampler is started by pbsmem's prologue, not by hand.\n");
      return 2;
    }
    reset_process_attributes();
    run_supervisor(CheckpointStore(argv[1]), timeouts);
    return 0;
  } catch (const std::exception& error) {
    log_message(Severity::error, fmt::format("sampler: {}", error.what()));
    return 1;
  }
}

}  // namespace pbsmem

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <thread>

#include "commands.hpp"

namespace workload {
namespace {

constexpr double kPollS = 0.005;
std::vector<std::thread> threads;
volatile std::sig_atomic_t got_term = 0;

/// Shared by all forks and threads.
std::atomic<int>* const barrier_count = static_cast<std::atomic<int>*>(mmap(
    nullptr, sizeof(std::atomic<int>), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));

bool fork_child_process() {
  const pid_t pid = fork();
  if (pid < 0) exit_with_errno("fork");
  return pid == 0;
}

[[noreturn]] void run_commands_and_exit(ArgumentSpan block) {
  run_commands(block);
  _exit(0);
}

[[noreturn]] void exec_own_binary(ArgumentSpan block, char** environment) {
  std::vector<char*> argv{program_invocation_name};
  argv.insert(argv.end(), block.begin(), block.end());
  argv.push_back(nullptr);
  execve("/proc/self/exe", argv.data(), environment);
  exit_with_errno("exec");
}

void fork_children(const CommandArguments& call) {
  for (int child = 0; child < call.get_integer(0); ++child) {
    if (fork_child_process()) run_commands_and_exit(call.block);
  }
}

void fork_daemon(const CommandArguments& call) {
  const pid_t intermediate_pid = fork();
  if (intermediate_pid == 0) {
    setsid();
    if (fork_child_process()) run_commands_and_exit(call.block);
    _exit(0);
  }
  waitpid(intermediate_pid, nullptr, 0);
}

void start_threads(const CommandArguments& call) {
  for (int thread = 0; thread < call.get_integer(0); ++thread)
    threads.emplace_back(run_commands, call.block);
}

void wait_for_children(const CommandArguments& /*call*/) {
  while (wait(nullptr) > 0) continue;
}

void join_threads(const CommandArguments& /*call*/) {
  for (std::thread& thread : threads) thread.join();
  threads.clear();
}

void exit_main_thread(const CommandArguments& call) {
  std::thread(run_commands_and_exit, call.block).detach();
  syscall(SYS_exit, 0);
}

/// What vfork and posix_spawn do, with the child delayed before its exec.
void spawn_with_delayed_exec(const CommandArguments& call) {
  alignas(16) static std::array<char, 1 << 16> stack;
  const auto child = [](void* argument) -> int {
    const CommandArguments& child_arguments = *static_cast<CommandArguments*>(argument);
    sleep_seconds(child_arguments.get_double(0));
    exec_own_binary(child_arguments.block, environ);
  };
  CommandArguments shared = call;
  if (clone(child, stack.end(), CLONE_VM | CLONE_VFORK | SIGCHLD, &shared) < 0)
    exit_with_errno("clone");
}

void fork_children_in_loop(const CommandArguments& call) {
  for (const double end = get_monotonic_seconds() + call.get_double(0);
       get_monotonic_seconds() < end; sleep_seconds(call.get_double(1))) {
    if (fork_child_process()) {
      setsid();
    } else {
      _exit(0);
    }
  }
}

void wait_at_barrier(const CommandArguments& call) {
  ++*barrier_count;
  while (*barrier_count < call.get_integer(0)) sleep_seconds(kPollS);
}

void append_event(const char* path, const char* word) {
  const int file = open(path, O_WRONLY | O_CREAT | O_APPEND, 0644);
  if (file < 0) exit_with_errno(path);
  dprintf(file, "%s %.3f\n", word, get_monotonic_seconds());
  close(file);
}

void write_heartbeats(const CommandArguments& call) {
  std::signal(SIGTERM, [](int) { got_term = 1; });
  for (const double end = get_monotonic_seconds() + call.get_double(1);
       get_monotonic_seconds() < end; sleep_seconds(4 * kPollS)) {
    const bool term = got_term != 0;
    if (term) got_term = 0;
    append_event(call.values[0], term ? "term" : "alive");
  }
}

void wait_for_file(const CommandArguments& call) {
  while (access(call.values[0], F_OK) != 0) sleep_seconds(4 * kPollS);
}

void run_cpu_loop(const CommandArguments& call) {
  volatile double sum = 0;
  for (auto remaining = static_cast<long>(call.get_double(0) * 1e6); remaining > 0; --remaining)
    sum = sum + 1;
}

void print_limit(const CommandArguments& /*call*/) {
  rlimit limit{};
  getrlimit(RLIMIT_AS, &limit);
  dprintf(STDOUT_FILENO, "limit %ld %ld\n", static_cast<long>(limit.rlim_cur),
          static_cast<long>(limit.rlim_max));
}

void repeat_block(const CommandArguments& call) {
  for (int round = 0; round < call.get_integer(0); ++round) run_commands(call.block);
}

}  // namespace

std::vector<Command> make_process_commands() {
  return {
      {"sleep", "S", "", [](const CommandArguments& c) { sleep_seconds(c.get_double(0)); }},
      {"compute", "MILLIONS", "a fixed number of additions", run_cpu_loop},
      {"repeat", "N [...]", "", repeat_block},
      {"fork", "N [...]", "N children run the block", fork_children},
      {"wait", "", "for all children", wait_for_children},
      {"daemon", "[...]", "an orphan in a new session runs the block", fork_daemon},
      {"exec", "[...]", "become a new image that runs the block",
       [](const CommandArguments& c) { exec_own_binary(c.block, environ); }},
      {"exec-bare", "[...]", "the same, with an empty environment",
       [](const CommandArguments& c) { exec_own_binary(c.block, std::array<char*, 1>{}.data()); }},
      {"vfork", "S [...]", "a child shares our memory for S, then execs the block",
       spawn_with_delayed_exec},
      {"threads", "N [...]", "N threads run the block", start_threads},
      {"join", "", "wait for all threads", join_threads},
      {"main-exits", "[...]", "a thread runs the block and the main thread exits",
       exit_main_thread},
      {"keep-forking", "S PERIOD", "for S, move to a new pid and session each PERIOD",
       fork_children_in_loop},
      {"meet", "N", "wait until meet has been reached N times, in any fork", wait_at_barrier},
      {"mark", "PATH", "append 'mark TIME'",
       [](const CommandArguments& c) { append_event(c.values[0], "mark"); }},
      {"await", "PATH", "wait until the file exists", wait_for_file},
      {"heartbeat", "PATH S", "for S, append 'alive TIME', or 'term TIME' on a TERM",
       write_heartbeats},
      {"ignore-term", "", "", [](const CommandArguments&) { std::signal(SIGTERM, SIG_IGN); }},
      {"name", "TEXT", "set the process's name",
       [](const CommandArguments& c) { prctl(PR_SET_NAME, c.values[0]); }},
      {"limit", "", "print RLIMIT_AS in bytes, soft and hard; -1 is none", print_limit},
      {"raise", "SIGNAL", "by its number",
       [](const CommandArguments& c) { std::raise(c.get_integer(0)); }},
      {"exit", "STATUS", "", [](const CommandArguments& c) { _exit(c.get_integer(0)); }},
  };
}

}  // namespace workload

#include "lifecycle/hook_runner.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "base/error.hpp"
#include "base/subprocess.hpp"
#include "base/text.hpp"

namespace pbsmem {
namespace {

/// `pbsmem install` identifies a hook of any version by this marker.
constexpr const char* kVersionLine = "pbsmem " PBSMEM_VERSION " (pbsmem-hook-marker)";

/// Each leaves time to log a failure. A sister's hooks block its MOM, so both get the short one.
constexpr auto kShortTimeout = 1750ms;
constexpr auto kLongTimeout = 14s;
constexpr int kMaxForkAttemptCount = 5;
/// What the child writes to its pipe in place of an error message.
constexpr std::string_view kSuccessMessage("\0", 1);

Variables read_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view value = *entry;
    const std::string name(consume_token(value, '='));
    variables.emplace(name, value);
  }
  return variables;
}

std::filesystem::path get_site_hook_path(const std::filesystem::path& hook_path) {
  return hook_path.parent_path() / "site" / hook_path.filename();
}

/// Also true if it is unusable, which exec_site_hook() reports.
bool has_site_hook(const std::vector<std::string>& arguments) {
  struct stat info{};
  return lstat(get_site_hook_path(arguments.front()).c_str(), &info) == 0 || errno != ENOENT;
}

/// A site's `prologue` often calls `prologue.parallel`, or the reverse. That is now pbsmem's, which
/// has done its work for this node already.
bool is_nested_hook_call(const std::vector<std::string>& arguments, const Variables& environment) {
  const auto calling_hook = find_calling_hook(arguments, environment);
  return calling_hook &&
         path_exists(get_site_hook_path(arguments.front()).replace_filename(*calling_hook));
}

/// The MOM calls some hooks with 1 and 2 closed, and the next file opened would become a log.
void open_standard_descriptors(Pipe& pipe) {
  pipe.reader.reset();
  pipe.writer = Fd(fcntl(pipe.writer.get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  while (true) {
    const int null = open("/dev/null", O_RDWR);
    if (null < 0) throw_errno("/dev/null");
    if (null > STDERR_FILENO) return Fd(null).reset();
  }
}

void start_deferred_work(const std::function<void()>& work,
                         const std::vector<std::string>& arguments) {
  // Leaves the CPU to the hook's exit. A site hook would wait for this process instead.
  if (!has_site_hook(arguments)) std::this_thread::sleep_for(2ms);
  start_detached_child([&work] {
    set_alarm(1min);
    work();
  });
}

/// Exits if `work` succeeds and there is no site hook.
void run_hook_in_child(HookKind hook, const std::vector<std::string>& arguments,
                       const std::function<void(HookInvocation&)>& work) {
  const Instant start = Clock::now();
  const Variables environment = read_environment();
  if (is_nested_hook_call(arguments, environment)) return;
  const bool is_sister = detect_node_role(arguments, environment) == NodeRole::sister;
  const auto timeout = hook == HookKind::prologue || is_sister ? kShortTimeout : kLongTimeout;
  const pid_t self = getpid();
  const pid_t parent = getppid();
  Pipe pipe = make_pipe();
  pid_t pid = fork();
  for (int attempt = 1; pid < 0 && attempt < kMaxForkAttemptCount; ++attempt) {
    std::this_thread::sleep_for(10ms * attempt);
    pid = fork();
  }
  if (pid < 0) throw_errno("fork");
  if (pid == 0) {
    try {
      setpgid(0, 0);
      reset_signals();
      signal(SIGPIPE, SIG_IGN);
      signal(SIGXFSZ, SIG_IGN);
      set_alarm(timeout + 1s);  // if the hook is killed
      open_standard_descriptors(pipe);
      HookInvocation invocation{read_hook_call(hook, arguments, environment),
                                ConfigFile::load_file(), self, parent, start};
      work(invocation);
      std::ignore = write(pipe.writer.get(), kSuccessMessage.data(), kSuccessMessage.size());
      if (invocation.deferred_work) start_deferred_work(invocation.deferred_work, arguments);
    } catch (const std::exception& error) {
      const std::string_view text = error.what();
      std::ignore = write(pipe.writer.get(), text.data(), text.size());
    }
    _exit(0);
  }
  setpgid(pid, pid);
  pipe.writer.reset();
  ChildProcess child(pid);
  const bool needs_child_exit = has_site_hook(arguments);
  std::string message;
  std::vector<pollfd> requests{{pipe.reader.get(), POLLIN, 0}};
  if (char byte = 0; poll_until(requests, start + timeout) && requests[0].revents != 0 &&
                     read(pipe.reader.get(), &byte, 1) == 1) {
    message = byte;
  }
  // The job need not wait for the child's exit, but a site's hook must inherit no child.
  if (message == kSuccessMessage && !needs_child_exit) _exit(0);
  const auto status = child.wait_for_exit({{pipe.reader.get(), &message}}, 4_KiB, start + timeout);
  if (!status) throw Error(fmt::format("timed out after {} s", Seconds(timeout).count()));
  if (*status != 0) throw Error(fmt::format("the child exited with status {}", *status));
  if (!message.empty() && message != kSuccessMessage) throw Error(message);
}

void exec_site_hook(char** argv) {
  std::string site = get_site_hook_path(argv[0]);
  if (!path_exists(site)) return;
  if (const auto violation = check_hook_permissions(site))
    throw Error("the site hook was not run: " + *violation);
  argv[0] = site.data();
  execv(argv[0], argv);
  throw_errno(site);
}

}  // namespace

int run_hook(HookKind hook, int argc, char** argv,
             const std::function<void(HookInvocation&)>& work) {
  if (argc < 1) return 0;
  const std::vector<std::string> arguments(argv, argv + argc);
  if (argc == 2 && arguments[1] == "--version") return std::puts(kVersionLine) < 0 ? 1 : 0;
  const auto run_and_log_errors = [&](const auto& step) {
    try {
      step();
    } catch (const std::exception& error) {
      log_message_async(
          Severity::error,
          fmt::format("{} {}: {}", hook == HookKind::prologue ? "prologue" : "epilogue",
                      argc > 1 ? arguments[1] : "", error.what()));
    }
  };
  // The MOM may pass SIGCHLD ignored, which makes waitpid() fail.
  const auto inherited_action = signal(SIGCHLD, SIG_DFL);
  run_and_log_errors([&] { run_hook_in_child(hook, arguments, work); });
  signal(SIGCHLD, inherited_action);
  run_and_log_errors([&] { exec_site_hook(argv); });
  _exit(0);  // exit handlers would only fault in more pages
}

}  // namespace pbsmem

// How a MOM starts a job's shell and its tasks.
#include <fcntl.h>
#include <grp.h>
#include <pty.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <set>

#include "mom.hpp"

namespace mom {
namespace {

constexpr int kAborted = -2;

/// Returns 0 if `resource` was not requested.
rlim_t get_requested_bytes(const Job& job, const std::string& resource) {
  const std::string size = job.parse_request()[resource];
  if (size.empty()) return 0;
  std::size_t digits = 0;
  const rlim_t count = std::stoull(size, &digits);
  const std::size_t unit = std::string("kmgt").find(size[digits]);
  return unit == std::string::npos ? count : count << (10 * (unit + 1));
}

/// Fails where it would have to raise a hard limit, as a MOM without CAP_SYS_RESOURCE does.
bool set_limit(__rlimit_resource_t resource, rlim_t size) {
  rlimit limit{};
  getrlimit(resource, &limit);
  const rlimit new_limit{size, size};
  return size == 0 || (size <= limit.rlim_max && setrlimit(resource, &new_limit) == 0);
}

bool set_scheduler_limits(const Job& job) {
  if (job.is_openpbs()) return set_limit(RLIMIT_AS, get_requested_bytes(job, "pvmem"));
  const StringList hosts = split_string(job["hosts"], '+');
  const bool one_node = std::set(hosts.begin(), hosts.end()).size() == 1;
  const rlim_t data =
      std::max(get_requested_bytes(job, "pmem"), one_node ? get_requested_bytes(job, "mem") : 0);
  const rlim_t vmem = get_requested_bytes(job, "vmem");
  rlim_t address_space = get_requested_bytes(job, "pvmem");
  if (address_space == 0 || (vmem > 0 && vmem < address_space)) address_space = vmem;
  rlimit stack{};
  getrlimit(RLIMIT_STACK, &stack);
  if (address_space > 0 && data > 0) address_space = std::max(address_space, data + stack.rlim_cur);
  const std::string config = read_file(job.get_home() + "/mom_priv/config");
  if (config.contains("$ignvmem true")) address_space = 0;
  return set_limit(RLIMIT_DATA, data) && set_limit(RLIMIT_AS, address_space);
}

[[noreturn]] void exec_program_as_user(const Job& job, int task, const StringList& command) {
  StringList environment = split_string(job["Variable_List"], ',');
  environment.insert(
      environment.end(),
      {"HOME=" + job["home"], "USER=" + job["euser"], "LOGNAME=" + job["euser"],
       "SHELL=" + job["shell"], "PATH=" + job["path"], "PBS_JOBID=" + job.get_id(),
       "PBS_JOBNAME=" + job["Job_Name"], "PBS_JOBCOOKIE=C00C1E", "PBS_NODENUM=" + job["node_index"],
       "PBS_TASKNUM=" + std::to_string(task), "PBS_NODEFILE=" + job.get_node_file_path()});
  const gid_t id = job.get_integer("uid");
  if (setgroups(1, &id) != 0 || setgid(id) != 0 || setuid(id) != 0 ||
      chdir(job["home"].c_str()) != 0) {
    _exit(254);
  }
  sigset_t empty_set{};
  sigemptyset(&empty_set);
  sigprocmask(SIG_SETMASK, &empty_set, nullptr);
  std::signal(SIGPIPE, SIG_DFL);
  closefrom(STDERR_FILENO + 1);
  exec_program(command, environment);
}

void enter_job_session(const Job& job) {
  setsid();
  // Torque stores the mask's value, OpenPBS its octal digits.
  umask(job["umask"].empty() ? 077 : std::stoi(job["umask"], nullptr, job.is_openpbs() ? 8 : 10));
  open_logs(job);
}

/// Puts a terminal on descriptors 1 and 2, and returns its other end.
int open_terminal(const Job& job) {
  int master = -1;
  int terminal = -1;
  if (openpty(&master, &terminal, nullptr, nullptr, nullptr) != 0) _exit(254);
  const uid_t owner = job.get_integer("uid");
  if (fchown(terminal, owner, owner) != 0) _exit(254);
  dup2(terminal, STDOUT_FILENO);
  dup2(terminal, STDERR_FILENO);
  close(terminal);
  return master;
}

/// The starter and a second root pbs_mom stay in the session; the shell is a later fork.
[[noreturn]] void serve_terminal(const Job& job, int master) {
  if (fork() == 0) {
    open_logs(job);
    write_all(STDOUT_FILENO, read_all(master));
    _exit(0);
  }
  if (fork() == 0) exec_program_as_user(job, 1, {job["shell"], "-c", job["script"]});
  close(STDOUT_FILENO);
  close(STDERR_FILENO);
  while (wait(nullptr) > 0) continue;
  std::raise(SIGKILL);
  _exit(254);
}

}  // namespace

void run_starter(const Job& job, int started) {
  enter_job_session(job);
  const int master = job["interactive"].empty() ? -1 : open_terminal(job);
  const int prologue = run_hook(job, "prologue");
  if (prologue != 0 || !set_scheduler_limits(job)) {
    const int requeued = job.is_openpbs() ? -3 : -14;
    write_all(started, std::to_string(prologue > 1 ? requeued : kAborted));
    _exit(254);
  }
  if (master < 0) exec_program_as_user(job, 1, {job["shell"], job.get_file_path(".SC")});
  close(started);
  serve_terminal(job, master);
}

void run_task(const Job& job, int task, const StringList& command) {
  enter_job_session(job);
  if (!set_scheduler_limits(job)) _exit(254);
  exec_program_as_user(job, task, command);
}

}  // namespace mom

// How a MOM calls each hook.
#include <fcntl.h>
#include <grp.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>

#include "mom.hpp"

namespace mom {
namespace {

StringList build_hook_arguments(const Job& job, const std::string& path, bool prologue) {
  StringList argv{path, job.get_id(), job["euser"], job["egroup"]};
  if (prologue && job.is_openpbs()) return argv;
  std::string account = job["Account_Name"];
  if (account.empty() && job.is_openpbs()) account = "null";
  const StringList arguments =
      prologue ? StringList{job["Job_Name"], job["request"], job["queue"], account}
               : StringList{job["Job_Name"], job["session"], job["request"], job["used"],
                            job["queue"],    account,        job["status"]};
  argv.insert(argv.end(), arguments.begin(), arguments.end());
  if (!job.is_openpbs()) argv.push_back(job.get_file_path(".SC"));
  argv.resize(std::min<std::size_t>(
      argv.size(), job.get_integer(prologue ? "prologue_arguments" : "epilogue_arguments") + 1));
  return argv;
}

/// The daemon's own environment substitutes for pbs_environment.
StringList build_hook_environment(const Job& job) {
  StringList environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.emplace_back(*entry);
  if (job.is_openpbs()) {
    environment.push_back("PBS_JOBDIR=" + job["home"]);
    return environment;
  }
  environment.push_back("PBS_NODENUM=" + job["node_index"]);
  environment.push_back("PBS_MSHOST=" + split_string(job["hosts"], '+').at(0));
  environment.push_back("PBS_O_WORKDIR=" + job["workdir"]);
  if (!job.is_sister()) environment.push_back("PBS_NODEFILE=" + job.get_node_file_path());
  return environment;
}

void enter_hook_state(const Job& job, const std::string& name) {
  setsid();
  const gid_t group = job.get_integer("uid");
  if (name != "prologue.parallel") setgroups(1, &group);
  sigset_t blocked{};
  sigemptyset(&blocked);
  if (name == "epilogue.parallel") {
    for (const int signal : {SIGHUP, SIGINT, SIGTERM, SIGCHLD}) sigaddset(&blocked, signal);
  }
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  if (name == "epilogue" && job.is_openpbs() && chdir(job["home"].c_str()) != 0) _exit(255);
  if (name == "epilogue.parallel" || (name == "epilogue" && job["status"] == "-3")) {
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
  } else if (name == "epilogue" && job["interactive"].empty()) {
    open_logs(job);
  }
}

void log_hook_event(const Job& job, const std::string& name, const std::string& event) {
  const int log =
      open((job.get_home() + "/hooks.log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
  write_all(log, job.get_id() + " " + name + " " + event + "\n");
  close(log);
}

std::vector<char*> make_pointer_array(const StringList& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

/// Returns the seconds that the task at /proc/`task` has been runnable without a CPU, or 0.
double read_run_queue_seconds(const std::string& task) {
  const StringList fields = split_string(read_file("/proc/" + task + "/schedstat"), ' ');
  return fields.size() < 2 ? 0 : std::stod(fields[1]) / 1e9;
}

}  // namespace

int run_hook(const Job& job, const std::string& name) {
  const std::string path = job.get_home() + "/mom_priv/" + name;
  if (access(path.c_str(), F_OK) != 0 ||
      std::ranges::count(split_string(job["skip"], '+'), name) > 0) {
    return 0;
  }
  const double run_queue_before_s = read_run_queue_seconds("self");
  const auto start = std::chrono::steady_clock::now();
  const pid_t hook = fork();
  if (hook == 0) {
    enter_hook_state(job, name);
    exec_program(build_hook_arguments(job, path, name.starts_with("prologue")),
                 build_hook_environment(job));
  }
  log_hook_event(job, name, "started " + std::to_string(hook));
  siginfo_t exit_info{};
  waitid(P_PID, hook, &exit_info, WEXITED | WNOWAIT);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const double run_queue_s = read_run_queue_seconds(std::to_string(hook)) +
                             read_run_queue_seconds("self") - run_queue_before_s;
  int status = 0;
  waitpid(hook, &status, 0);
  if (job.is_openpbs()) kill(-hook, SIGKILL);
  log_hook_event(job, name,
                 "ended " + std::to_string(decode_wait_status(status)) + " " +
                     std::to_string(elapsed.count()) + " " + std::to_string(run_queue_s));
  // Torque treats a hook that is killed by a signal as successful.
  return WIFSIGNALED(status) && !job.is_openpbs() ? 0 : decode_wait_status(status);
}

int decode_wait_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 256 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

void open_logs(const Job& job) {
  for (const int descriptor : {STDOUT_FILENO, STDERR_FILENO}) {
    const std::string path = job.get_log_path(descriptor);
    const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666);
    if (path != "/dev/null" && fchown(file, job.get_integer("uid"), job.get_integer("uid")) != 0)
      _exit(254);
    dup2(file, descriptor);
    close(file);
  }
}

void exec_program(const StringList& argv, const StringList& environment) {
  execve(argv.at(0).c_str(), make_pointer_array(argv).data(),
         make_pointer_array(environment).data());
  _exit(255);
}

}  // namespace mom

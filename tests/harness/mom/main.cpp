// The daemon, and the client that sends it one request.
#include <fcntl.h>
#include <malloc.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <thread>

#include "mom.hpp"

namespace mom {
namespace {

void send_exit_reply(int client_fd, int status) {
  write_all(client_fd, "exit " + std::to_string(status) + "\n");
  // Hooks and samplers may still hold a copy.
  shutdown(client_fd, SHUT_RDWR);
  close(client_fd);
}

class MomDaemon {
 public:
  explicit MomDaemon(std::string home) : home_(std::move(home)) {}

  void serve_request(int client_fd) {
    const StringList request = split_string(read_all(client_fd), '\0');
    if (request.size() < 2) return send_exit_reply(client_fd, 255);
    const std::string& command_name = request[0];
    const StringList arguments(request.begin() + 2, request.end());
    Job job(home_, request[1]);
    if (command_name == "spawn") return spawn_task(client_fd, job, arguments);
    if (command_name == "delete")
      return send_exit_reply(client_fd, signal_tasks(job, SIGTERM) ? 0 : 1);
    job.update_keys(arguments);
    if (command_name == "start") return start_job(client_fd, job);
    if (command_name == "finish") return finish_job(client_fd, job);
    if (command_name == "join") return send_exit_reply(client_fd, start_sister_job(job));
    send_exit_reply(client_fd, command_name == "leave" ? end_sister_job(job) : 255);
  }

  void reap_children() {
    int wait_status = 0;
    for (pid_t pid = 0; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
      const ChildProcess child = children_.at(pid);
      children_.erase(pid);
      const int status =
          child.start_failure != 0 ? child.start_failure : decode_wait_status(wait_status);
      Job job(home_, child.job_id);
      if (child.task > 0 && !job["tasks"].empty()) {
        kill(-pid, SIGKILL);
        write_task(job, child.task, pid, decode_wait_status(wait_status));
      }
      if (child.task == 1 && !job.is_sister()) {
        job.update_keys({"status=" + std::to_string(status),
                         "session=" + std::to_string(status < 0 ? 0 : pid)});
      }
      send_exit_reply(child.client_fd, status);
    }
  }

 private:
  struct ChildProcess {
    std::string job_id;
    int client_fd = -1;
    int task = 0;  ///< 0 for the child that runs an epilogue
    int start_failure = 0;
  };

  void add_task(int client_fd, Job& job, int task, pid_t session) {
    children_[session] = {job.get_id(), client_fd, task};
    job.update_keys({"tasks=" + std::to_string(task)});
    write_task(job, task, session, std::nullopt);
    write_all(client_fd, "session " + std::to_string(session) + "\n");
  }

  void start_job(int client_fd, Job& job) {
    write_start_files(job);
    if (job.is_openpbs() || job["early_job_file"] == "1") write_job_file(job);
    std::array<int, 2> started{};
    if (pipe2(started.data(), O_CLOEXEC) != 0) return send_exit_reply(client_fd, 255);
    const pid_t starter = fork();
    if (starter == 0) run_starter(job, started[1]);
    close(started[1]);
    // Torque saves the job only once it has stopped waiting for the starter.
    const std::string failure = job["overlap"] == "1" ? "" : read_all(started[0]);
    close(started[0]);
    write_job_file(job);
    job.update_keys({"session=" + std::to_string(starter)});
    add_task(client_fd, job, 1, starter);
    if (!failure.empty()) children_[starter].start_failure = std::stoi(failure);
  }

  void spawn_task(int client_fd, Job& job, const StringList& command) {
    if (job["tasks"].empty() && !job.is_sister()) return send_exit_reply(client_fd, 255);
    const int task = job["tasks"].empty() ? 1 : job.get_integer("tasks") + 1;
    const pid_t session = fork();
    if (session == 0) run_task(job, task, command);
    add_task(client_fd, job, task, session);
  }

  bool signal_tasks(const Job& job, int signal) const {
    bool found = false;
    for (const auto& [pid, child] : children_) {
      if (child.job_id == job.get_id() && child.task > 0) found |= kill(-pid, signal) == 0;
    }
    return found;
  }

  void finish_job(int client_fd, const Job& job) {
    signal_tasks(job, SIGKILL);
    const pid_t child = fork();
    if (child == 0) {
      write_job_file(job);
      const int status = run_hook(job, "epilogue");
      job.remove_files();
      _exit(status);
    }
    children_[child] = {job.get_id(), client_fd};
  }

  static int start_sister_job(const Job& job) {
    if (job.is_openpbs()) write_job_file(job);
    const int status = run_hook(job, "prologue.parallel");
    write_job_file(job);
    return status;
  }

  int end_sister_job(const Job& job) const {
    signal_tasks(job, SIGKILL);
    const int status = run_hook(job, "epilogue.parallel");
    job.remove_files();
    return status;
  }

  std::string home_;
  std::map<pid_t, ChildProcess> children_;
};

/// Binds or connects to HOME/socket.
int open_socket(const std::string& home, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{AF_UNIX};
  (home + "/socket").copy(address.sun_path, sizeof address.sun_path - 1);
  const int descriptor = socket(AF_UNIX, SOCK_STREAM, 0);
  if (attach(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    std::perror(address.sun_path);
    _exit(255);
  }
  return descriptor;
}

/// Matches a real MOM's size, threads and locked pages, so counting a fork of it fails tests.
void allocate_daemon_memory() {
  constexpr std::size_t kResident = 24 << 20;
  constexpr std::size_t kReserved = 800 << 20;
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS;
  // A starter whose limit was lowered below its size can still allocate from this heap reserve.
  mallopt(M_TOP_PAD, 4 << 20);
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  [[maybe_unused]] static const void* volatile heap_reserve = std::malloc(1 << 20);
  mlock(mmap(nullptr, kResident, PROT_READ | PROT_WRITE, kFlags | MAP_POPULATE, -1, 0), 1);
  [[maybe_unused]] const void* reserved = mmap(nullptr, kReserved, PROT_NONE, kFlags, -1, 0);
  std::thread(pause).detach();
}

/// The process that was started exits once the daemon listens.
[[noreturn]] void run_daemon(const std::string& home) {
  umask(022);
  for (const char* directory : {"/mom_priv", "/mom_priv/jobs", "/spool", "/aux", "/keys"}) {
    mkdir((home + directory).c_str(), 0755);
  }
  unlink((home + "/socket").c_str());
  const int listener = open_socket(home, bind);
  // Jobs use it for pbsdsh and qdel.
  chmod((home + "/socket").c_str(), 0666);
  listen(listener, SOMAXCONN);
  if (const pid_t pid = fork(); pid != 0) {
    write_file(home + "/mom_priv/mom.lock", std::to_string(pid) + '\n' + '\0', 0644);
    _exit(0);
  }
  setsid();
  const int null = open("/dev/null", O_RDWR);
  for (const int descriptor : {0, 1, 2}) dup2(null, descriptor);
  if (chdir((home + "/mom_priv").c_str()) != 0) _exit(255);
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t child_signals{};
  sigemptyset(&child_signals);
  sigaddset(&child_signals, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child_signals, nullptr);
  allocate_daemon_memory();

  // Descriptors are left open across exec on purpose: hooks inherit them, including other jobs'.
  std::array<pollfd, 2> sources{
      {{listener, POLLIN}, {signalfd(-1, &child_signals, SFD_NONBLOCK), POLLIN}}};
  MomDaemon daemon(home);
  while (true) {
    poll(sources.data(), sources.size(), -1);
    read_all(sources[1].fd);
    daemon.reap_children();
    if (sources[0].revents != 0) daemon.serve_request(accept(listener, nullptr, nullptr));
  }
}

int send_request(const std::string& home, const StringList& request) {
  const int daemon = open_socket(home, connect);
  write_all(daemon, join_strings(request, '\0'));
  shutdown(daemon, SHUT_WR);
  const std::string reply = read_all(daemon);
  write_all(STDOUT_FILENO, reply);
  const std::size_t last = reply.rfind("exit ");
  const int status = last == std::string::npos ? 255 : std::stoi(reply.substr(last + 5));
  return status > 256 ? status - 128 : status;
}

}  // namespace
}  // namespace mom

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc < 2) {
    std::fputs("usage: pbs_mom HOME [start|finish|join|leave|spawn|delete ID ...]\n", stderr);
    return 2;
  }
  if (argc == 2) mom::run_daemon(argv[1]);
  return mom::send_request(argv[1], {argv + 2, argv + argc});
}

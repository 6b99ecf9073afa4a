#include "kernel/proc_parse.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "kernel/control.hpp"
#include "kernel/oom.hpp"
#include "kernel/tmpfs_usage.hpp"
#include "support/catch.hpp"
#include "support/fake_proc.hpp"

using namespace pbsmem;

TEST_CASE("a process's name cannot shift the fields of stat") {
  const std::string name = GENERATE("a) R 1 (b", "x\ny", "\x1b[2J", ")", "");
  test::FakeProc fake;
  fake.write_process(
      {.pid = 7, .parent = 6, .name = name, .session = 5, .started = 99, .faults = 12});
  const auto stat = fake.proc->read_stat(7);
  REQUIRE(stat);
  CHECK(stat->name.get_text() == name);
  CHECK(stat->id == ProcessId{7, 99});
  CHECK(std::tuple(stat->parent, stat->session, stat->faults) == std::tuple(6, 5, 12));
}

TEST_CASE("a file that is cut short or missing is not a zero") {
  CHECK_FALSE(parse_stat("7 (a) S 1 2"));
  CHECK_FALSE(parse_statm("10 2", 4_KiB));
  CHECK_FALSE(parse_status(""));
  CHECK_FALSE(parse_status("Uid:\t5\t5\t5\t5\nThreads:\t1\n").value().has_memory);
  CHECK_FALSE(parse_meminfo("MemFree: 5 kB\n"));
  CHECK_FALSE(test::FakeProc().proc->read_smaps(7));
}

TEST_CASE("available memory is estimated on a kernel that does not give it") {
  const std::string old =
      "MemTotal: 100 kB\nMemFree: 10 kB\nActive(file): 20 kB\nInactive(file): 5 kB\n";
  CHECK(parse_meminfo(old).value().available == 35_KiB);
  CHECK(parse_meminfo(old + "MemAvailable: 30 kB\n").value().available == 30_KiB);
}

TEST_CASE("only the kernel's own line names an OOM victim") {
  const auto node =
      parse_oom_line("Out of memory: Killed process 41 (a) b) total-vm:9kB, anon-rss:1kB");
  REQUIRE(node);
  CHECK(std::tuple(node->pid, node->name.get_text(), node->by_cgroup) ==
        std::tuple(41, "a) b", false));
  CHECK(parse_oom_line("Memory cgroup out of memory: Killed process 4 (R) total-vm:9kB")
            .value()
            .by_cgroup);
  CHECK(parse_oom_line("Killed process 4 (R), UID 1000, total-vm:9kB").value().name.get_text() ==
        "R");
  CHECK_FALSE(parse_oom_line("traps: Killed process 4 (R)[99] general protection"));
}

TEST_CASE("on Linux 3.x the cause of an OOM kill is on the line before the victim") {
  std::array<int, 2> fds{};
  REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, fds.data()) == 0);
  OomLog log{Fd(fds[0])};
  const Fd writer(fds[1]);
  for (const char* line : {"3,1,1,-;Memory cgroup out of memory: Kill process 4 (R) score 9\n",
                           "3,2,1,-;Killed process 4 (R) total-vm:9kB\n",
                           "3,3,1,-;Out of memory: Kill process 5 (R) score 9\n",
                           "3,4,1,-;Killed process 5 (R) total-vm:9kB\n"}) {
    write_all(writer.get(), line, "socket");
  }
  const auto victims = log.read_victims();
  REQUIRE(victims.size() == 2);
  CHECK(victims[0].by_cgroup);
  CHECK_FALSE(victims[1].by_cgroup);
}

TEST_CASE("the RSS counters' error grows with the square of the CPU count from Linux 6.2") {
  CHECK(compute_rss_counter_error("6.2.0-39-generic", 128, 4_KiB) == 128_MiB);
  CHECK(compute_rss_counter_error("6.12+deb13", 2, 4_KiB) == 256_KiB);
  CHECK(compute_rss_counter_error("3.10.0-1160.el7.x86_64", 128, 4_KiB) == 0_B);
}

TEST_CASE("tmpfs files, memfds and SysV segments are summed for the job that may own them") {
  const test::TemporaryFileTree tmpfs({{"directory/data", std::string(1 << 20, 'x')}});
  const std::string mounts =
      fmt::format("shm {} tmpfs rw 0 0\n", tmpfs.get_root_directory().string());
  const Fd memfd(memfd_create("data", MFD_CLOEXEC));
  write_all(memfd.get(), std::string(2 << 20, 'x'), "memfd");
  const WallTime now = get_wall_time();
  const std::string segments =
      fmt::format("key shmid perms\n 0 1 600 9000000 5 5 0 {0} 1 {0} 1 0 0 {1} 4194304 0\n",
                  getuid(), now.time_since_epoch().count());
  const auto usages = measure_tmpfs_usage(ProcFs(), mounts, segments,
                                          {{getuid(), now - 1h, {getpid(), getpid()}},
                                           {getuid(), now + 1h, {}},
                                           {getuid() + 1, now - 1h, {}}});
  REQUIRE(usages);
  CHECK(std::ranges::equal(*usages, std::vector{7_MiB, 0_B, 0_B}, {}, &TmpfsUsage::size));
}

TEST_CASE("a resource limit is lowered, never raised, and a failure is returned") {
  const ProcFs proc;
  const pid_t child = fork();
  if (child == 0) _exit(pause());
  const ProcessId id = proc.read_stat(child).value().id;
  CHECK(lower_resource_limit(child, MemoryLimit::address_space, 1_TiB, LimitScope::soft));
  CHECK_FALSE(proc.read_limits(child).value().hard_address_space);
  CHECK(limit_address_space(proc, id, 2_TiB));
  CHECK(proc.read_limits(child).value().address_space == 1_TiB);
  CHECK(proc.read_limits(child).value().hard_address_space == 2_TiB);
  CHECK(limit_address_space(proc, {id.pid, id.started + 1}, 1_GiB).error_or({}) ==
        std::errc::no_such_process);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
}

TEST_CASE("a signal reaches a process, and never a later one with its pid") {
  const ProcFs proc("/proc", {.pidfd = GENERATE(true, false)});
  const pid_t child = fork();
  if (child == 0) {
    signal(SIGTERM, SIG_DFL);
    pause();
    _exit(0);
  }
  const ProcessId id = proc.read_stat(child).value().id;
  CHECK_FALSE(signal_process(proc, {id.pid, id.started - 1}, SIGHUP));
  CHECK(signal_process(proc, id, SIGKILL));
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(WTERMSIG(status) == SIGKILL);
}

TEST_CASE("smaps and smaps_rollup agree on this process") {
  const KernelFeatures features = KernelFeatures::detect_features();
  const auto summed = ProcFs("/proc", {}).read_smaps(getpid());
  const auto best = ProcFs("/proc", features).read_smaps(getpid());
  REQUIRE((summed && best));
  CHECK(summed->anonymous > 0_B);
  CHECK(summed->pss_anonymous / best->pss_anonymous == Approx(1).margin(0.3));
}

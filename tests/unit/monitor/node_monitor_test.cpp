#include "monitor/node_monitor.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>

#include "support/catch.hpp"
#include "support/fake_node.hpp"

using namespace pbsmem;
using test::FakeProcess;

using test::FakeNode;

namespace {

std::string format_mapping(const char* name, Bytes rss, Bytes pss, Bytes anonymous) {
  return fmt::format(
      "7f0000-7f1000 rw-p 00000000 00:00 0 {}\nRss: {} kB\nPss: {} kB\nAnonymous: {} kB\n", name,
      rss.count() / 1024, pss.count() / 1024, anonymous.count() / 1024);
}

}  // namespace

TEST_CASE("huge pages and swap are added, each as what it is") {
  FakeNode node;
  node.write_process({.pid = 101,
                      .parent = 100,
                      .anonymous = 100_MiB,
                      .file = 40_MiB,
                      .swap = 30_MiB,
                      .huge = 200_MiB});
  node.advance_time();
  CHECK(node.get_peaks().rss == 341_MiB);
  CHECK(node.get_peaks().held == 331_MiB);
  CHECK(node.get_peaks().swap == 30_MiB);
  CHECK(node.get_peaks().mapped_file == 40_MiB);
}

TEST_CASE("a high-water mark is added to the usage of the other processes") {
  FakeNode node;
  FakeProcess spiking_process{.pid = 102, .parent = 100, .anonymous = 10_MiB};
  node.write_process({.pid = 101, .parent = 100, .anonymous = 200_MiB});
  node.write_process(spiking_process);
  node.advance_time();
  spiking_process.peak_rss = 310_MiB;
  node.write_process(spiking_process);
  node.advance_time();
  CHECK(node.get_peaks().rss == 511_MiB);
  CHECK(node.get_peaks().process_rss == 310_MiB);
  CHECK(node.get_peaks().rss_upper == std::nullopt);
}

TEST_CASE("a later process with a tracked pid is not the job's") {
  FakeNode node;
  node.write_process({.pid = 101, .parent = 100, .anonymous = 10_MiB});
  node.advance_time();
  node.remove_process(101);
  node.write_process({.pid = 102, .uid = 2000});
  node.write_process({.pid = 101, .anonymous = 900_MiB, .uid = 2000, .started = 900});
  node.advance_time();
  node.advance_time();
  CHECK(node.get_peaks().rss == 11_MiB);
  CHECK(node.job->list_processes().size() == 1);
}

TEST_CASE("the user's id alone, an older process and root's are not the job's") {
  FakeNode node;
  const std::string environment("A=b\0PBS_JOBID=1.head\0", 21);
  node.tree.write_file("101/environ", std::string("PBS_JOBID=11.head\0", 18));
  node.write_process({.pid = 101, .anonymous = 100_MiB});
  for (const char* pid : {"102", "103", "105"})
    node.tree.write_file(std::string(pid) + "/environ", environment);
  node.write_process({.pid = 102, .anonymous = 200_MiB, .started = 300});
  node.write_process({.pid = 103, .anonymous = 400_MiB, .uid = 2000});
  node.write_process({.pid = 104, .parent = 100, .anonymous = 800_MiB, .uid = 0});
  node.write_process({.pid = 105, .anonymous = 50_MiB});
  node.wait_until([&] { return node.get_peaks().rss > 1_MiB; });
  for (int sample = 0; sample < 5; ++sample) node.advance_time();
  CHECK(node.get_peaks().rss == 51_MiB);
}

TEST_CASE("a process whose environment cannot be read delays no other") {
  FakeNode node;
  node.write_process({.pid = 101, .anonymous = 100_MiB});
  const auto fifo_path = node.tree / "101/environ";
  REQUIRE(mkfifo(fifo_path.c_str(), 0600) == 0);
  node.tree.write_file("102/environ", std::string("PBS_JOBID=1.head\0", 17));
  node.write_process({.pid = 102, .anonymous = 70_MiB});
  node.wait_until([&] { return node.get_peaks().rss > 1_MiB; });
  CHECK(node.get_peaks().rss == 71_MiB);
  const Fd release(open(fifo_path.c_str(), O_WRONLY | O_NONBLOCK));
}

TEST_CASE("Linux 3.10: smaps tells shared memory from files, and counts each once") {
  FakeNode node(test::kLinux310);
  const std::string smaps = format_mapping("", 10_MiB, 10_MiB, 10_MiB) +
                            format_mapping("/dev/shm/segment", 200_MiB, 100_MiB, 0_B);
  node.write_process(
      {.pid = 101, .parent = 100, .anonymous = 10_MiB, .shared = 200_MiB, .smaps = smaps});
  node.write_process({.pid = 102,
                      .parent = 100,
                      .anonymous = 10_MiB,
                      .file = 300_MiB,
                      .shared = 200_MiB,
                      .smaps = smaps + format_mapping("/data/genome", 300_MiB, 300_MiB, 0_B)});
  node.wait_until([&] { return node.job->get_last_scan_start().has_value(); });
  node.advance_time();
  CHECK(node.get_peaks().rss == 521_MiB);
  CHECK(node.get_peaks().held == 221_MiB);
  CHECK(node.job->get_usage().rss - node.job->get_usage().unreclaimable == 300_MiB);
  CHECK(node.get_peaks().mapped_file == 300_MiB);
}

TEST_CASE("pages that an munmap has taken out of smaps, but not out of the RSS, count once") {
  FakeNode node(KernelFeatures{.rss_anon = true});
  node.write_process({.pid = 101,
                      .parent = 100,
                      .anonymous = 200_MiB,
                      .stack = 55,
                      .file = 1_MiB,
                      .shared = 100_MiB,
                      .smaps = format_mapping("", 200_MiB, 100_MiB, 200_MiB) +
                               format_mapping("/dev/shm/segment", 100_MiB, 50_MiB, 0_B)});
  node.write_process({.pid = 102,
                      .parent = 101,
                      .anonymous = 200_MiB,
                      .stack = 55,
                      .never_execed = true,
                      .shared = 100_MiB,
                      .smaps = format_mapping("", 4_KiB, 4_KiB, 4_KiB)});
  node.wait_until([&] { return node.job->get_last_scan_start().has_value(); });
  node.advance_time();
  CHECK(node.get_peaks().held == 301_MiB + 4_KiB);
}

TEST_CASE("pages that a fork copies between two samples are found, also if AnonPages lags") {
  FakeNode node(KernelFeatures{.rss_anon = true});
  const auto write_node_memory = [&node](int anonymous_mib) {
    node.tree.write_file(
        "meminfo",
        fmt::format("MemTotal: 67108864 kB\nMemAvailable: 60000000 kB\nAnonPages: {} kB\n",
                    anonymous_mib << 10));
  };
  const auto write_processes = [&node](Bytes copied) {
    const std::string smaps = format_mapping("", 200_MiB, 100_MiB + copied / 2, 200_MiB);
    FakeProcess process{.pid = 101,
                        .parent = 100,
                        .anonymous = 200_MiB,
                        .stack = 55,
                        .file = 1_MiB,
                        .smaps = smaps};
    node.write_process(process);
    std::tie(process.pid, process.parent, process.never_execed) = std::tuple(102, 101, true);
    process.file = 0_B;
    process.faults = copied.count() / get_page_size().count();
    node.write_process(process);
  };
  write_node_memory(200);
  write_processes(0_B);
  for (int sample = 0; sample < 10; ++sample) node.advance_time();
  REQUIRE(node.get_peaks().held == 201_MiB);
  write_processes(120_MiB);
  if (GENERATE(false, true)) node.advance_time();
  write_node_memory(320);
  node.wait_until([&] { return node.get_peaks().held == 321_MiB; });
}

TEST_CASE("a process that outlived its main thread keeps its thread id when that thread exits") {
  test::FakeProc node;
  node.write_process({.pid = 102, .anonymous = 1_MiB});
  node.tree.write_file("101/task/102/stat", "");
  ProcessFiles files(*node.proc, 101);
  REQUIRE(files.switch_to_live_thread());
  node.remove_process(102);
  CHECK_FALSE(files.switch_to_live_thread());
  CHECK(files.get_thread_id() == 102);
}

TEST_CASE("without kcmp, a child with its parent's sizes is taken for a vfork") {
  FakeNode node(test::kLinux310);
  FakeProcess parent{.pid = 101, .parent = 100, .anonymous = 200_MiB, .stack = 55, .file = 2_MiB};
  node.write_process(parent);
  FakeProcess child = parent;
  std::tie(child.pid, child.parent, child.never_execed) = std::tuple(102, 101, true);
  node.write_process(child);
  node.advance_time();
  CHECK(node.get_peaks().summed_rss == 203_MiB);
  node.write_process({.pid = 102, .parent = 101, .anonymous = 30_MiB});
  node.advance_time();
  CHECK(node.get_peaks().rss == 233_MiB);
}

TEST_CASE("a measurement resumes from a checkpoint, and records the gap") {
  FakeNode node;
  node.write_process({.pid = 101, .parent = 100, .anonymous = 300_MiB});
  node.advance_time();
  const Instant start =
      node.now - std::chrono::round<Clock::duration>(node.job->get_elapsed(node.now));
  const JobProcessSelector selector = node.job->get_selector();
  const MeasurementSnapshot snapshot =
      node.monitor.remove_job(std::exchange(node.job, nullptr), node.now);
  node.write_process({.pid = 101, .parent = 100, .anonymous = 5_MiB});
  node.now += 1min;
  node.job = node.monitor.add_job(selector, start, node.now, snapshot);
  node.advance_time();
  const Measurement measurement = node.job->take_snapshot().measurement;
  CHECK(measurement.peaks.rss == 301_MiB);
  CHECK(measurement.peaks.at_least);
  REQUIRE(measurement.gaps.size() == 1);
  CHECK(measurement.gaps[0].to - measurement.gaps[0].from > 59s);
  CHECK(measurement.programs.at(0).processes == 1);
}

TEST_CASE("the heap does not grow over 30 days of short processes") {
  FakeNode node;
  constexpr int kSamplesPerDay = 32;
  std::size_t warm_heap_size = 0;
  for (int index = 0; index < 30 * kSamplesPerDay; ++index) {
    const pid_t pid = 200 + index % 300;
    const Bytes size = index == 123 ? 9_GiB : 1_MiB * (1 + index % 50);
    node.write_process(
        {.pid = pid, .parent = 100, .anonymous = size, .name = fmt::format("step{}", index)});
    node.advance_time(Clock::duration(24h) / kSamplesPerDay);
    node.remove_process(pid);
    if (index == 18 * kSamplesPerDay) warm_heap_size = mallinfo2().uordblks;
  }
  CHECK(mallinfo2().uordblks < warm_heap_size + (8 << 10));
  const Measurement measurement = node.job->take_snapshot().measurement;
  CHECK(measurement.peaks.rss == 9_GiB + 1_MiB);
  CHECK(measurement.timeline.size() <= Timeline::kMaxRowCount);
  CHECK(measurement.timeline.back().elapsed > 29 * 24h);
  CHECK(std::ranges::max(measurement.timeline, {}, &TimelineRow::rss).rss == 9_GiB + 1_MiB);
  CHECK(measurement.programs.size() == ProgramStatsTable::kMaxNameCount);
  CHECK(measurement.programs.front().name == "step123");
}

TEST_CASE("a reused pid or session, or a parent outside the namespace, adds no process") {
  FakeNode node;
  node.remove_process(100);
  node.write_process({.pid = 101, .parent = 0, .anonymous = 100_MiB});
  node.advance_time();
  node.write_process({.pid = 100, .anonymous = 200_MiB, .session = 100, .started = 900});
  node.write_process(
      {.pid = 102, .parent = 100, .anonymous = 400_MiB, .session = 100, .started = 901});
  node.advance_time();
  node.advance_time();
  CHECK(node.get_peaks().rss == 1_MiB);
}

TEST_CASE("only one small process is taken for Torque's pbs_demux") {
  FakeNode node;
  for (const pid_t pid : {101, 102, 103}) {
    node.write_process({.pid = pid, .parent = 100, .anonymous = 20_MiB, .name = "pbs_demux"});
  }
  node.advance_time();
  CHECK(node.get_peaks().rss == 41_MiB);
}

TEST_CASE("shared memory that went to swap is still held, until it is unmapped") {
  FakeNode node;
  const auto format_rollup = [](int resident_mib, int swapped_mib) {
    return fmt::format(
        "0-1 ---p 0 00:00 0 [rollup]\nPss_Shmem: {} kB\nSwap: {} kB\nSwapPss: 0 kB\n",
        resident_mib << 10, swapped_mib << 10);
  };
  node.write_process(
      {.pid = 101, .parent = 100, .shared = 100_MiB, .smaps = format_rollup(100, 200)});
  node.advance_time();
  node.tree.write_file("meminfo",
                       "MemTotal: 900000 kB\nSwapTotal: 900000 kB\nSwapFree: 600000 kB\n");
  node.wait_until([&] { return node.get_peaks().swap > 0_B; });
  CHECK(node.get_peaks().held == 301_MiB);
  CHECK(node.get_peaks().rss == 101_MiB);
  node.write_process(
      {.pid = 101, .parent = 100, .shared = 300_MiB, .smaps = format_rollup(300, 0)});
  node.advance_time();
  CHECK(node.get_peaks().held == 301_MiB);
  node.remove_process(101);
  node.advance_time();
  CHECK(node.job->get_usage().unreclaimable == 1_MiB);
}

TEST_CASE("page tables are reported apart from the RSS") {
  FakeNode node;
  node.write_process({.pid = 101, .parent = 100, .anonymous = 2_MiB, .page_tables = 1000_MiB});
  node.advance_time();
  CHECK(node.get_peaks().page_tables == 1000_MiB);
  CHECK(node.get_peaks().rss == 3_MiB);
}

TEST_CASE("high-water marks that may have coincided make the peak a lower bound") {
  FakeNode node;
  for (const Bytes peak_rss : {0_B, 256_MiB}) {
    for (const pid_t pid : {101, 102, 103, 104}) {
      node.write_process({.pid = pid, .parent = 100, .anonymous = 1_MiB, .peak_rss = peak_rss});
    }
    node.advance_time();
  }
  CHECK(node.get_peaks().rss == 260_MiB);
  CHECK(node.get_peaks().at_least);
}

TEST_CASE("without events, siblings are sequential only if their parent waited for the first") {
  const auto [wchan, exit_count, is_marked] =
      GENERATE(table<std::string, int, bool>({{"do_wait", 1, false},
                                              {"sigsuspend", 1, false},
                                              {"do_wait", 2, true},
                                              {"do_poll", 1, true}}));
  CAPTURE(wchan, exit_count);
  FakeNode node;
  node.write_process(
      {.pid = 100, .anonymous = 1_MiB, .name = "bash", .session = 100, .wchan = wchan});
  for (pid_t pid = 101; pid <= 100 + exit_count; ++pid) {
    node.write_process({.pid = pid, .parent = 100, .anonymous = 200_MiB});
  }
  for (int sample_index = 0; sample_index < 3; ++sample_index) node.advance_time();
  REQUIRE_FALSE(node.get_peaks().at_least);
  for (pid_t pid = 101; pid <= 100 + exit_count; ++pid) node.remove_process(pid);
  node.write_process({.pid = 110, .parent = 100, .anonymous = 150_MiB});
  node.advance_time();
  CHECK(node.get_peaks().rss == 1_MiB + 200_MiB * exit_count);
  CHECK(node.get_peaks().at_least == is_marked);
}

TEST_CASE("without events, the MOM's reaped faults reveal growth just before an exit") {
  const auto [unseen_size, is_marked] =
      GENERATE(table<Bytes, bool>({{1_MiB, false}, {60_MiB, true}}));
  FakeNode node;
  FakeProcess mom{.pid = 1, .anonymous = 1_MiB, .name = "pbs_mom", .uid = 0, .started = 1};
  // Another job's exit marks nothing.
  for (const std::int64_t reaped_faults : {0, 1'000'000}) {
    mom.reaped_faults = reaped_faults;
    node.write_process(mom);
    node.write_process(
        {.pid = 100, .anonymous = 1_MiB, .name = "bash", .session = 100, .faults = 256});
    node.advance_time();
  }
  REQUIRE_FALSE(node.get_peaks().at_least);
  node.remove_process(100);
  mom.reaped_faults += 256 + unseen_size.count() / get_page_size().count();
  node.write_process(mom);
  node.advance_time();
  CHECK(node.get_peaks().at_least == is_marked);
}

TEST_CASE("a process that execs, grows and forks in one interval shares its pages") {
  FakeNode node;
  node.write_process(
      {.pid = 101, .parent = 100, .anonymous = 2_MiB, .stack = 7100, .never_execed = true});
  node.advance_time();
  node.write_process({.pid = 101, .parent = 100, .anonymous = 100_MiB, .file = 1_MiB});
  node.write_process(
      {.pid = 102, .parent = 101, .anonymous = 100_MiB, .stack = 7101, .never_execed = true});
  node.advance_time();
  CHECK(node.get_peaks().rss.value_or(0_B) >= 100_MiB);
  CHECK(node.get_peaks().rss.value_or(0_B) <= 102_MiB);
}

TEST_CASE("memory that per-CPU counters can hide makes the peak a lower bound") {
  const int cpu_count = GENERATE(2, 128);
  KernelFeatures features = test::kNewKernel;
  features.rss_error = compute_rss_counter_error("6.8.0-45-generic", cpu_count, 4_KiB);
  FakeNode node(features);
  node.write_process({.pid = 101, .parent = 100, .anonymous = 100_MiB, .faults = 25'600});
  node.advance_time();
  CHECK_FALSE(node.get_peaks().at_least);
  for (std::int64_t faults = 25'600; faults < 60'000; faults += 1000) {
    node.write_process({.pid = 101, .parent = 100, .anonymous = 100_MiB, .faults = faults});
    node.advance_time();
  }
  CHECK(node.get_peaks().at_least == (cpu_count == 128));
}

TEST_CASE("a limit that could not be applied is not recorded") {
  const bool is_applied = GENERATE(true, false);
  FakeNode node;
  int call_count = 0;
  node.job->get_selector().address_space_limit = 1_GiB;
  node.job->get_selector().limit_process = [&](ProcessId process, Bytes size) {
    call_count += process.pid == 101 && size == 1_GiB ? 1 : 100;
    return is_applied;
  };
  node.tree.write_file("101/limits", "Max address space         unlimited            unlimited\n");
  node.write_process({.pid = 101, .parent = 100, .anonymous = 10_MiB});
  for (int sample = 0; sample < 6; ++sample) node.advance_time();
  CHECK(call_count == 1);
  CHECK(node.job->get_usage().limits.address_space.has_value() == is_applied);
}

TEST_CASE("a limit that is applied after its call timed out is recorded") {
  FakeNode node;
  node.job->get_selector().address_space_limit = 1_GiB;
  node.job->get_selector().limit_process = [](ProcessId, Bytes) { return false; };
  node.tree.write_file("101/limits", "Max address space         2147483648           unlimited\n");
  node.write_process({.pid = 101, .parent = 100, .anonymous = 10_MiB});
  node.advance_time();
  node.tree.write_file("101/limits", "Max address space         1073741824          1073741824\n");
  node.advance_time();
  CHECK(node.job->get_usage().limits.address_space == 1_GiB);
}

TEST_CASE("removing a job runs none of the caller's completions") {
  FakeNode node;
  ThreadPool& pool = node.monitor.get_thread_pool();
  bool has_completed = false;
  pool.submit_task([] { return 0; }, [&](std::optional<int>) { has_completed = true; });
  pool.add_thread_if_stalled();
  std::vector<pollfd> fds{{pool.get_completion_fd(), POLLIN, 0}};
  REQUIRE(poll_until(fds, Clock::now() + 60s));
  node.monitor.remove_job(node.job, node.now);
  CHECK_FALSE(has_completed);
  node.advance_time();
  CHECK(has_completed);
}

#include <fmt/format.h>

#include "support/catch.hpp"
#include "support/fake_node.hpp"

using namespace pbsmem;
using test::FakeNode;

TEST_CASE("a costly job is sampled every 3 s, and every 0.5 s if it has an allowance") {
  const auto [allowance, max_interval] = GENERATE(
      table<std::optional<Bytes>, Clock::duration>({{std::nullopt, 3100ms}, {1_GiB, 600ms}}));
  FakeNode node;
  node.sample_cost = 100ms;
  node.job->get_selector().allowance = allowance;
  for (int step = 0; step < 100; ++step) node.advance_time(50ms);
  for (const pid_t pid : {101, 102, 103}) {
    const Bytes previous_rss = node.job->get_usage().rss;
    const Instant start = node.now;
    node.write_process({.pid = pid, .parent = 100, .anonymous = 10_MiB});
    while (node.job->get_usage().rss == previous_rss && node.now - start < 1min)
      node.advance_time(50ms);
    CHECK(node.now - start <= max_interval);
    CHECK(node.now - start > (pid == 101 ? 0ms : max_interval / 3));
  }
}

TEST_CASE("a costly job's samples are skipped only while the node's totals are unchanged") {
  const std::string meminfo_key = GENERATE("AnonPages", "Shmem", "Mapped");
  FakeNode node;
  node.sample_cost = 100ms;
  const auto advance_and_count_samples = [&node](Clock::duration duration) {
    const Clock::duration start_cpu_time = node.cpu_time;
    for (const Instant end = node.now + duration; node.now < end;) node.advance_time(100ms);
    // A sample reads the CPU clock twice.
    return (node.cpu_time - start_cpu_time) / (node.sample_cost * 2);
  };
  advance_and_count_samples(10s);
  const auto steady_sample_count = advance_and_count_samples(1min);
  CHECK(steady_sample_count >= 2);
  CHECK(steady_sample_count <= 3);

  node.write_process({.pid = 100, .anonymous = 101_MiB, .name = "bash", .session = 100});
  node.tree.write_file(
      "meminfo", fmt::format("MemTotal: 67108864 kB\nMemAvailable: 60000000 kB\n{}: 102400 kB\n",
                             meminfo_key));
  advance_and_count_samples(3100ms);
  CHECK(node.get_peaks().rss == 101_MiB);
  CHECK_FALSE(node.get_peaks().at_least);
}

#include <fmt/format.h>

#include "support/catch.hpp"
#include "support/fake_node.hpp"

using namespace pbsmem;

namespace {

struct FakeCgroupUsage {
  Bytes anonymous;
  Bytes shared;
  Bytes cache;
  Bytes mark;     ///< raised to the total if it is lower
  Bytes unfreed;  ///< in the total and in no counter
  Bytes swap;
};

/// A job in a v1 cgroup of the scheduler's, whose mark is never reset, with four idle ranks.
struct FakeCgroupNode : test::FakeNode {
  explicit FakeCgroupNode(KernelFeatures features = test::kNewKernel) : FakeNode(features) {
    write_usage({.anonymous = 1_MiB});
    tree.write_file("self/mounts",
                    fmt::format("c {} cgroup rw,memory 0 0\n", (tree / "cg").string()));
    for (pid_t pid = 100; pid <= 104; ++pid) {
      tree.write_file(fmt::format("{}/cgroup", pid), "2:memory:/torque/1.head\n");
    }
    start_job({});
    wait_until(
        [this] { return job->take_snapshot().measurement.accounting == Accounting::cgroup; });
    write_ranks({.anonymous = 1_MiB});
    write_usage({.anonymous = 5_MiB});
    advance_time(1s);
    advance_time(1s);
  }

  void write_ranks(test::FakeProcess rank) {
    rank.parent = 100;
    for (rank.pid = 101; rank.pid <= 104; ++rank.pid) write_process(rank);
  }

  void write_usage(FakeCgroupUsage usage) {
    const Bytes total = usage.anonymous + usage.shared + usage.cache + usage.unfreed;
    mark = std::max({mark, usage.mark, total});
    const std::string shared_line =
        proc->get_features().rss_anon ? fmt::format("total_shmem {}\n", usage.shared.count()) : "";
    tree.write_file(
        "cg/torque/1.head/memory.stat",
        fmt::format("total_cache {}\ntotal_rss {}\ntotal_active_file {}\ntotal_swap {}\n{}",
                    (usage.cache + usage.shared).count(), usage.anonymous.count(),
                    usage.cache.count(), usage.swap.count(), shared_line));
    tree.write_file("cg/torque/1.head/memory.usage_in_bytes", fmt::to_string(total.count()));
    tree.write_file("cg/torque/1.head/memory.max_usage_in_bytes", fmt::to_string(mark.count()));
  }

  Bytes mark;
};

}  // namespace

TEST_CASE("the cgroup's mark gives a joint peak between samples, without the page cache") {
  FakeCgroupNode node;
  node.write_usage({.anonymous = 5_MiB, .cache = 300_MiB});
  node.advance_time(1s);
  node.write_ranks({.anonymous = 1_MiB, .peak_rss = 257_MiB});
  node.write_usage({.anonymous = 5_MiB, .cache = 300_MiB, .mark = 1329_MiB});
  node.advance_time(1s);
  CHECK(node.get_peaks().rss == 1029_MiB);
  CHECK(node.get_peaks().held == 1029_MiB);
  CHECK_FALSE(node.get_peaks().at_least);
  CHECK_FALSE(node.job->get_last_scan_start());
  CHECK(read_control_file(node.tree / "cg/torque/1.head/memory.max_usage_in_bytes") ==
        fmt::to_string((1329_MiB).count()));
}

TEST_CASE("a late sample leaves no gap, since the cgroup's mark covers it") {
  FakeCgroupNode node;
  node.write_ranks({.anonymous = 1_MiB, .peak_rss = 101_MiB});
  node.write_usage({.anonymous = 5_MiB, .mark = 405_MiB});
  node.advance_time(1min);
  CHECK(node.get_peaks().rss == 405_MiB);
  CHECK_FALSE(node.get_peaks().at_least);
  CHECK(node.job->take_snapshot().measurement.gaps.empty());
}

TEST_CASE("growing tmpfs data is sampled again soon, although the budget allows only 2 s") {
  FakeCgroupNode node;
  node.sample_cost = 2ms;
  for (int step = 0; step < 20; ++step) node.advance_time(2s);
  node.write_usage({.anonymous = 5_MiB, .shared = 50_MiB});
  node.advance_time(2s);
  node.write_usage({.anonymous = 5_MiB, .shared = 100_MiB});
  node.advance_time(200ms);
  node.write_usage({.anonymous = 5_MiB});
  node.advance_time(2s);
  CHECK(node.get_peaks().rss == 105_MiB);
  CHECK_FALSE(node.get_peaks().at_least);
}

TEST_CASE("pages that an exit has unmapped but not yet freed are part of the peak") {
  FakeCgroupNode node;
  node.write_ranks({.anonymous = 1_MiB, .peak_rss = 101_MiB});
  node.write_usage({.anonymous = 205_MiB, .mark = 405_MiB, .unfreed = 100_MiB});
  node.advance_time(1s);
  CHECK(node.get_peaks().rss == 405_MiB);
  CHECK_FALSE(node.get_peaks().at_least);
}

TEST_CASE("a charge that no counter has in two readings is not part of the peak") {
  FakeCgroupNode node;
  node.write_usage({.anonymous = 5_MiB, .unfreed = 30_MiB});
  node.advance_time(1s);
  node.write_ranks({.anonymous = 1_MiB, .peak_rss = 201_MiB});
  node.write_usage({.anonymous = 5_MiB, .mark = 435_MiB, .unfreed = 30_MiB});
  node.advance_time(1s);
  CHECK(node.get_peaks().rss == 405_MiB);
}

TEST_CASE(
    "cached files that processes of one name map are the same unless the node's total grows") {
  FakeCgroupNode node;
  const Bytes node_mapped_size = GENERATE(50_MiB, 200_MiB);
  node.tree.write_file("meminfo", "MemTotal: 67108864 kB\nMemAvailable: 60000000 kB\nMapped: " +
                                      fmt::format("{} kB\n", node_mapped_size.count() / 1024));
  node.write_ranks({.anonymous = 1_MiB, .file = 50_MiB});
  node.advance_time(1s);
  CHECK(node.get_peaks().rss == 55_MiB);
  CHECK(node.get_peaks().at_least == (node_mapped_size == 200_MiB));
}

TEST_CASE("a file that raised the mark between two samples is not in the peak") {
  FakeCgroupNode node;
  node.write_usage({.anonymous = 5_MiB, .cache = GENERATE(0_MiB, 20_MiB), .mark = 85_MiB});
  node.advance_time(1s);
  CHECK(node.get_peaks().rss == 5_MiB);
  // It may have been in tmpfs.
  CHECK(node.get_peaks().at_least);
}

TEST_CASE("where page cache masks the mark, the processes give a floor and a lower-bound mark") {
  FakeCgroupNode node;
  for (const Bytes cache : {400_MiB, 0_MiB}) {
    node.write_usage({.anonymous = 5_MiB, .cache = cache});
    node.advance_time(1s);
  }
  CHECK_FALSE(node.get_peaks().at_least);
  node.write_ranks({.anonymous = 1_MiB, .peak_rss = 41_MiB});
  node.advance_time(1s);
  CHECK(node.get_peaks().rss == 45_MiB);
  CHECK(node.get_peaks().at_least);
}

TEST_CASE("unmapped tmpfs data in the cgroup counts, also on Linux 3.10") {
  FakeCgroupNode node(GENERATE(test::kNewKernel, test::kLinux310));
  node.write_usage({.anonymous = 5_MiB, .shared = 1500_MiB, .cache = 70_MiB});
  node.advance_time(1s);
  CHECK(node.job->get_usage().unreclaimable == 1505_MiB);
  CHECK(node.get_peaks().rss == 1505_MiB);
  CHECK_FALSE(node.get_peaks().at_least);
}

TEST_CASE("memory that replaces page cache at a constant total is found") {
  FakeCgroupNode node;
  node.sample_cost = 10ms;
  node.write_usage({.anonymous = 5_MiB, .cache = 300_MiB});
  for (int step = 0; step < 5; ++step) node.advance_time(1s);
  node.write_usage({.anonymous = 5_MiB, .shared = 300_MiB});
  for (int step = 0; step < 8; ++step) node.advance_time(2s);
  CHECK(node.get_peaks().rss == 305_MiB);
}

TEST_CASE("tmpfs data that returns from swap is counted once") {
  FakeCgroupNode node;
  node.sample_cost = 1s;
  for (const Bytes swap : {0_MiB, 100_MiB, 0_MiB}) {
    node.write_usage({.anonymous = 5_MiB, .shared = 100_MiB - swap, .swap = swap});
    for (int step = 0; step < 5; ++step) node.advance_time(1900ms);
  }
  CHECK(node.get_peaks().swap == 100_MiB);
  CHECK(node.get_peaks().held == 105_MiB);
}

TEST_CASE("a mapped file that was unmapped is not added to a later peak") {
  FakeCgroupNode node;
  node.write_process({.pid = 101, .parent = 100, .anonymous = 1_MiB, .file = 300_MiB});
  node.advance_time(1s);
  node.sample_cost = 1s;
  for (int sample = 0; sample < 3; ++sample) node.monitor.sample_job(node.job, node.now += 1s);
  node.write_process({.pid = 101, .parent = 100, .anonymous = 401_MiB});
  node.write_usage({.anonymous = 405_MiB});
  node.advance_time(1900ms);
  CHECK(node.get_peaks().rss == 405_MiB);
}

TEST_CASE("memory that the cgroup does not report is measured from the processes") {
  FakeCgroupNode node;
  SECTION("a process that has left the cgroup") {
    node.write_process({.pid = 101, .parent = 100, .anonymous = 201_MiB});
  }
  SECTION("a removed cgroup") {
    node.write_process({.pid = 101, .parent = 100, .anonymous = 201_MiB});
    node.tree.write_file("cg/torque/1.head/memory.stat", "");
  }
  SECTION("swap") {
    node.write_process({.pid = 101, .parent = 100, .anonymous = 1_MiB, .swap = 200_MiB});
  }
  node.advance_time(1s);
  CHECK(node.get_peaks().held == 205_MiB);
}

TEST_CASE("a steady job in a cgroup is sampled every 2 s, and its processes less often") {
  struct CountingObserver : JobObserver {
    void handle_process_sample(const ProcessObservation& process, Seconds) override {
      read_count += process.id.pid == 100 ? 1 : 0;
    }
    void handle_process_exit(const ProcessObservation&, const std::optional<ExitEvent>&,
                             Seconds) override {}
    void handle_sample_end(Seconds) override { ++sample_count; }
    void fill_measurement(Measurement&) const override {}
    int read_count = 0;
    int sample_count = 0;
  };
  FakeCgroupNode node;
  node.sample_cost = 2ms;
  for (int step = 0; step < 60; ++step) node.advance_time(1s);
  const auto observer = std::make_shared<CountingObserver>();
  node.job->add_observer(observer);
  for (int step = 0; step < 600; ++step) node.advance_time(100ms);
  CHECK(observer->sample_count >= 30);
  CHECK(observer->sample_count <= 40);
  CHECK(observer->read_count <= 3);
}

#include <fmt/format.h>

#include "support/catch.hpp"
#include "support/fake_node.hpp"

using namespace pbsmem;

namespace {

/// A node with one tmpfs, and a job whose shell's parent is pid 1.
struct FakeTmpfsNode : test::FakeNode {
  FakeTmpfsNode() {
    tree.write_file("self/mounts", fmt::format("shm {} tmpfs rw 0 0\n", (tree / "shm").string()));
    write_io_counters(1, 0_B);
    start_job({});
  }

  void write_io_counters(pid_t pid, Bytes written, Bytes written_to_disk = 0_B) const {
    tree.write_file(
        fmt::format("{}/io", pid),
        fmt::format("wchar: {}\nwrite_bytes: {}\n", written.count(), written_to_disk.count()));
  }

  /// The job's shell has reaped children that wrote these sizes in all.
  void reap_writers(Bytes written, Bytes written_to_disk = 0_B) {
    write_io_counters(100, written, written_to_disk);
    write_process({.pid = 100,
                   .anonymous = 1_MiB,
                   .name = "bash",
                   .session = 100,
                   .reaped_faults = ++reaped_fault_count});
  }

  /// Takes a sample, and then waits for the survey of tmpfs that it may have requested. The tmpfs
  /// has no entry that the job can write to unless `has_tmpfs_changed`.
  void sample_and_survey(bool has_tmpfs_changed = true) {
    monitor.sample_job(job, now);
    if (has_tmpfs_changed) {
      create_directory(tree / "shm");
      permissions(tree / "shm", std::filesystem::perms::all);
    }
    monitor.sample_job(job, now);
    wait_until([this] { return monitor.get_measurement_pool().is_idle(); });
  }

  std::int64_t reaped_fault_count = 0;
};

}  // namespace

TEST_CASE("writes make the peak a lower bound only if they may have gone to tmpfs") {
  const auto [written, written_to_disk, has_tmpfs_changed, is_marked] =
      GENERATE(table<Bytes, Bytes, bool, bool>({{100_MiB, 0_B, true, true},
                                                {100_MiB, 0_B, false, false},
                                                {100_MiB, 95_MiB, true, false},
                                                {5_MiB, 0_B, true, false}}));
  FakeTmpfsNode node;
  node.reap_writers(written, written_to_disk);
  node.sample_and_survey(has_tmpfs_changed);
  CHECK(node.job->is_peak_lower_bound() == is_marked);
}

TEST_CASE("a reaped child's writes are not counted again in its parent's") {
  FakeTmpfsNode node;
  for (int step = 1; step <= 10; ++step) {
    node.write_io_counters(101, 5_MiB * step);
    node.write_process({.pid = 101, .parent = 100, .anonymous = 1_MiB, .reaped_faults = step});
    node.sample_and_survey();
  }
  const Bytes unseen_size = GENERATE(0_B, 50_MiB);
  node.remove_process(101);
  node.reap_writers(50_MiB + unseen_size);
  node.sample_and_survey();
  CHECK(node.job->is_peak_lower_bound() == (unseen_size > 0_B));
}

TEST_CASE("the last writes of the job's shell are found in the counter of the MOM") {
  FakeTmpfsNode node;
  node.write_io_counters(1, 1_GiB);
  node.sample_and_survey();
  const Bytes last_size = GENERATE(0_B, 50_MiB);
  node.remove_process(100);
  node.write_io_counters(1, 1_GiB + last_size);
  node.sample_and_survey();
  CHECK(node.job->is_peak_lower_bound() == (last_size > 0_B));
}

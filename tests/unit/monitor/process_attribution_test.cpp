#include "monitor/process_attribution.hpp"

#include "support/catch.hpp"
#include "support/fake_proc.hpp"

using namespace pbsmem;

namespace {

constexpr pid_t kMomPid = 10;
constexpr Instant kStartTime = Instant{} + 1h;

/// A node with process events, and one job of uid 1000 whose peak is 2 MiB.
struct AttributorFixture : test::FakeProc {
  AttributorFixture() { jobs.front()->record_process_peak(2_MiB); }

  MonitorContext context{proc, get_thread_cpu_time, true};
  const JobMonitors jobs{
      std::make_shared<JobMonitor>(context, JobProcessSelector{.uid = 1000, .mom = kMomPid},
                                   kStartTime, kStartTime, MeasurementSnapshot{})};
  ProcessAttributor attributor{context, jobs};
};

}  // namespace

TEST_CASE("a task that exits before its job is known makes the peak a lower bound") {
  const auto [origin_name, origin_pid, uid, is_marked] =
      GENERATE(table<std::string, pid_t, uid_t, bool>({{"pbs_mom", kMomPid, 1000, true},
                                                       {"sshd", 20, 1000, true},
                                                       {"sshd", 20, 1001, false},
                                                       {"cron", 20, 1000, false}}));
  AttributorFixture node;
  node.write_process({.pid = origin_pid, .name = origin_name, .uid = 0});
  node.attributor.add_process(100, origin_pid, kStartTime);
  node.attributor.add_process(101, 100, kStartTime);
  node.attributor.record_exit({.pid = 101, .uid = uid, .peak_rss = 200_MiB, .lifetime = 80ms});
  CHECK(node.jobs.front()->is_peak_lower_bound() == is_marked);
}

TEST_CASE("the descendants of an ignored process are not attributed, but a reused pid is") {
  const bool is_pid_reused = GENERATE(false, true);
  AttributorFixture node;
  node.attributor.add_process(100, kMomPid, kStartTime);
  node.attributor.ignore_process(100);
  if (is_pid_reused) node.attributor.add_process(100, kMomPid, kStartTime);
  node.attributor.add_process(101, 100, kStartTime);
  node.attributor.record_exit({.pid = 101, .uid = 1000, .peak_rss = 200_MiB, .lifetime = 80ms});
  CHECK(node.jobs.front()->is_peak_lower_bound() == is_pid_reused);
}

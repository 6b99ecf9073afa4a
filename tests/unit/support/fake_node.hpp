// A NodeMonitor on a fake /proc, with a simulated clock and one job whose starter is pid 100.
#pragma once

#include <thread>

#include "monitor/node_monitor.hpp"
#include "support/catch.hpp"
#include "support/fake_proc.hpp"

namespace pbsmem::test {

struct FakeNode : FakeProc {
  explicit FakeNode(KernelFeatures features = kNewKernel) : FakeProc(features) { start_job({}); }

  /// Replaces the job.
  void start_job(JobProcessSelector selector) {
    if (job) monitor.remove_job(std::exchange(job, nullptr), now);
    write_process({.pid = 100, .anonymous = 1_MiB, .name = "bash", .session = 100});
    selector.starter = {100, FakeProcess{}.started};
    selector.job_id = "1.head";
    selector.uid = FakeProcess{}.uid;
    selector.start_ticks = 400;
    job = monitor.add_job(std::move(selector), now, now);
    advance_time();
  }

  void advance_time(Clock::duration duration = 150ms) { monitor.run_due_tasks(now += duration); }

  /// Advances the time until the pool's tasks have made `predicate` true.
  template <class Predicate>
  void wait_until(Predicate predicate) {
    for (const Deadline deadline = Clock::now() + 60s; !predicate(); advance_time()) {
      REQUIRE(Clock::now() < deadline);
      std::this_thread::sleep_for(1ms);
    }
  }

  Peaks get_peaks() const { return job->take_snapshot().measurement.peaks; }

  Clock::duration sample_cost = 20us;
  Clock::duration cpu_time{};
  NodeMonitor monitor{proc, std::nullopt, [this] { return cpu_time += sample_cost; }};
  Instant now = Instant{} + 1h;
  std::shared_ptr<JobMonitor> job;
};

}  // namespace pbsmem::test

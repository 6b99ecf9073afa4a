// Records each job's steps and, for the jobs that ask for it, its refused allocations.
#pragma once

#include <future>
#include <map>
#include <memory>

#include "monitor/allocation_tracer.hpp"
#include "monitor/node_monitor.hpp"
#include "monitor/observer.hpp"

namespace pbsmem {

/// Traces only while a job's selector has `is_traced`, and only with process events, which
/// tell what a refused process did next.
class ActivityMonitor final : public NodeObserver {
 public:
  explicit ActivityMonitor(NodeMonitor& node) : node_(node) {}

  ActivityMonitor(const ActivityMonitor&) = delete;
  ActivityMonitor& operator=(const ActivityMonitor&) = delete;
  /// Waits for a tracer that is closing, so that its probe is removed before the program exits.
  ~ActivityMonitor() override;

  /// Opening forks a trial child. A program whose children are the job calls this before add_job().
  void open_tracer();

  void handle_job_added(const std::shared_ptr<JobMonitor>& job,
                        const Measurement& resumed) override;
  void handle_job_removed(const JobMonitor& job) override;
  Instant process_events(Instant now) override;

 private:
  class JobRecorder;
  void start_tracing(JobRecorder& recorder, bool is_late);

  NodeMonitor& node_;
  std::map<const JobMonitor*, std::shared_ptr<JobRecorder>> recorders_;
  std::shared_ptr<AllocationTracer> tracer_;
  Instant open_time_;
  Instant next_open_time_;
  std::future<void> tracer_closed_;
};

}  // namespace pbsmem

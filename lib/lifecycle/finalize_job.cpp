#include "lifecycle/finalize_job.hpp"

#include <algorithm>

#include "codec/record_json.hpp"
#include "lifecycle/record_builder.hpp"
#include "render/explanation.hpp"
#include "render/render.hpp"
#include "store/checkpoint_store.hpp"

namespace pbsmem {
namespace {

using std::chrono::round;

/// A sampler that was being replaced wrote a complete snapshot, but its successor may have failed.
bool is_job_measured_to_end(const FinishedJob& finished) {
  const Checkpoint& checkpoint = finished.checkpoint;
  if (finished.standalone) return true;
  if (!checkpoint.snapshot.complete || !finished.exit) return checkpoint.snapshot.complete;
  return checkpoint.boot_id == get_boot_id() &&
         finished.exit->time - checkpoint.start - checkpoint.snapshot.elapsed < 2s;
}

Seconds compute_walltime(const FinishedJob& finished) {
  const Checkpoint& checkpoint = finished.checkpoint;
  const Seconds measured = checkpoint.snapshot.elapsed;
  if (!finished.exit) {
    const auto& timeline = checkpoint.snapshot.measurement.timeline;
    return timeline.empty() ? measured : timeline.back().elapsed;
  }
  if (is_job_measured_to_end(finished)) return measured;
  // The monotonic clock restarts at boot.
  if (checkpoint.boot_id == get_boot_id()) return finished.exit->time - checkpoint.start;
  return finished.exit->scheduler_walltime.value_or(measured);
}

void set_run_times(Record& record, Measurement& measurement, const FinishedJob& finished) {
  const Checkpoint& checkpoint = finished.checkpoint;
  if (checkpoint.key.empty() && !finished.standalone) {
    record.end_time = get_wall_time();
    record.walltime = finished.exit.and_then(&JobExit::scheduler_walltime);
    if (record.walltime) {
      record.start_time = *record.end_time - round<std::chrono::seconds>(*record.walltime);
    }
    return;
  }
  const Seconds walltime = round<std::chrono::milliseconds>(compute_walltime(finished));
  record.start_time = checkpoint.start_time;
  record.walltime = walltime;
  // From the duration, so that a step of the wall clock does not affect it.
  record.end_time = checkpoint.start_time + round<std::chrono::seconds>(walltime);
  if (!is_job_measured_to_end(finished) && measurement.peaks.rss) {
    const Seconds measured = checkpoint.snapshot.elapsed;
    measurement.gaps.push_back({measured, std::max(measured, walltime)});
    measurement.peaks.at_least = true;
    measurement.peaks.rss_upper.reset();
  }
}

}  // namespace

RecordBuilder build_final_record(const FinishedJob& finished) {
  const Checkpoint& checkpoint = finished.checkpoint;
  RecordBuilder builder(checkpoint, finished.config);
  Record& record = builder.record;
  record.standalone = finished.standalone;
  if (finished.standalone) record.nodes.resize(1);
  if (finished.exit) {
    record.exit_status = finished.exit->status;
    record.scheduler_mem = finished.exit->scheduler_mem;
  }
  set_run_times(record, builder.get_local_node().measurement, finished);
  return builder;
}

Record finalize_job(const FinishedJob& finished, ReportSink& sink) {
  auto [record, node_index] = build_final_record(finished);
  sink.collect_evidence(record, node_index);
  const bool is_first_node = finished.checkpoint.job.role == NodeRole::first;
  if (is_first_node) explain_job(record);
  const std::string location =
      sink.store_record(record, serialize_ledger_line(remove_arguments(record), node_index));
  if (is_first_node) sink.send_report(record, render_log(record, location));
  return std::move(record);
}

}  // namespace pbsmem

#include "lifecycle/node_sink.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"
#include "codec/record_json.hpp"
#include "delivery/history_writer.hpp"
#include "delivery/job_logs.hpp"
#include "delivery/mail.hpp"
#include "delivery/node_report_exchange.hpp"
#include "delivery/report_files.hpp"
#include "diagnosis/job_outcome.hpp"
#include "lifecycle/sampler_client.hpp"
#include "render/explanation.hpp"
#include "render/render.hpp"
#include "scheduler/job_file.hpp"
#include "scheduler/site.hpp"
#include "store/counters.hpp"
#include "store/ledger.hpp"

namespace pbsmem {
namespace {

/// Measured from the hook's start.
struct StageDeadlines {
  Clock::duration log_scan;
  Clock::duration node_reports;
  Clock::duration files;
  Clock::duration ledger;
};
constexpr StageDeadlines kFirstNodeDeadlines{4s, 7500ms, 11s, 12s};
constexpr StageDeadlines kSisterDeadlines{950ms, {}, 1300ms, 1500ms};
/// For reading a month of the ledger, which only an orphan does.
constexpr auto kLedgerSearchTimeout = 20s;

/// Appends a line in a child, since the ledger directory may be on an unresponsive mount.
class LedgerAppendTask {
 public:
  LedgerAppendTask(const Config& config, std::string line, DuplicateCheck check)
      : config_(config), line_(std::move(line)), task_([&] {
          append_to_ledger(config, line_, check);
          return "";
        }) {}

  /// Spools the line if the append failed. Returns false if that failed too.
  bool wait_for_append_result(Deadline deadline) {
    const TaskResult result = task_.wait_for_result(deadline);
    if (result) return true;
    std::string spool_error;
    try {
      spool_ledger_line(config_.state_dir, line_);
    } catch (const Error& error) {
      spool_error = error.what();
    }
    log_message_async(
        Severity::error,
        fmt::format("ledger append to {} failed: {}; {}; the line is {}",
                    config_.ledger_dir.native(), result.error(),
                    spool_error.empty() ? "spooled for retry" : "spooling failed: " + spool_error,
                    trim_whitespace(line_)));
    return spool_error.empty();
  }

 private:
  const Config& config_;
  std::string line_;
  FallibleTask task_;
};

bool has_reported_breach(const NodeReport& node) { return node.breach && !node.breach->audit; }

/// The first node's sampler has already mailed its own warning.
bool needs_breach_mail(const Record& record) {
  const auto was_killed = [](const NodeReport& node) { return node.breach && node.breach->killed; };
  return std::ranges::any_of(record.nodes, was_killed) ||
         (!has_reported_breach(record.nodes.front()) &&
          std::ranges::any_of(record.nodes, has_reported_breach));
}

class NodeSink final : public ReportSink {
 public:
  NodeSink(const FinishedJob& finished, const std::optional<HookCall>& call,
           const std::optional<CheckpointStore>& store, std::vector<std::string> variable_errors,
           Instant start)
      : finished_(finished),
        job_(finished.checkpoint.job),
        config_(finished.config),
        store_(store),
        variable_errors_(std::move(variable_errors)),
        start_(start),
        deadlines_(job_.role == NodeRole::first ? kFirstNodeDeadlines : kSisterDeadlines),
        user_tasks_(job_, config_),
        logs_(user_tasks_, finished.checkpoint, call) {}

  void collect_evidence(Record& record, std::size_t node_index) override {
    node_index_ = node_index;
    for (const std::string& text : variable_errors_) record.notes.push_back({"bad_variable", text});
    NodeReport& node = record.nodes[node_index];
    node.task_signal = read_task_signal(job_);
    // Without process events, only the MOM's files show a task that ran between two pid searches.
    Measurement& measurement = node.measurement;
    measurement.peaks.at_least |=
        measurement.peaks.rss && !measurement.process_events &&
        count_spawned_tasks(job_) > finished_.checkpoint.snapshot.attributed_task_count;
    logs_.scan_logs(node, finished_.checkpoint.snapshot.outputs,
                    can_output_change_verdict(record) ? ScanExtent::whole : ScanExtent::ends,
                    start_ + deadlines_.log_scan);
    if (job_.role == NodeRole::sister) return;
    gather_node_reports(user_tasks_, record.nodes, start_ + deadlines_.node_reports);
    add_scheduler_context(record, job_, config_.state_dir, Clock::now() + 2s);
  }

  std::string store_record(const Record& record, const std::string& ledger_line) override {
    LedgerAppendTask append(config_, ledger_line,
                            finished_.exit ? DuplicateCheck::no : DuplicateCheck::yes);
    std::string location;
    if (job_.role == NodeRole::first) {
      std::set<ReportFormat> formats = config_.report_files;
      if (logs_.needs_report_file()) formats.insert(ReportFormat::txt);
      location = deliver_report_files(user_tasks_, record, formats, start_ + deadlines_.files);
    } else if (finished_.exit) {
      // Not for an orphan: its first node has finished, and would never remove the file.
      publish_node_report(user_tasks_, record.nodes[node_index_], start_ + deadlines_.files);
    }
    const bool is_stored = append.wait_for_append_result(start_ + deadlines_.ledger);
    if (store_ && is_stored) release_job(*store_, finished_.checkpoint.key);
    if (store_ && !is_stored) retain_job(*store_, finished_.checkpoint.key, ledger_line);
    if (job_.role == NodeRole::first && config_.user_history) {
      add_job_to_history(job_, record, location, store_);
    }
    location_ = location;
    return location;
  }

  void send_report(const Record& record, const std::string& text) override {
    if (store_ && !config_.metrics_file.empty()) count_verdict(record.verdict);
    if (needs_breach_mail(record)) {
      const JobMail mail =
          make_breach_mail(record, render_log(remove_arguments(record), location_));
      send_job_mail(job_, config_, mail, Clock::now() + 1s);
    }
    logs_.append_report(text, Clock::now() + 1s);
  }

 private:
  void count_verdict(Verdict verdict) const {
    try {
      increment_counter(config_.state_dir, CounterFamily::verdict, get_verdict_name(verdict),
                        Clock::now() + 300ms);
    } catch (const Error& error) {
      log_message_async(Severity::warning, error.what());
    }
  }

  const FinishedJob& finished_;
  const Job& job_;
  const Config& config_;
  const std::optional<CheckpointStore>& store_;
  std::vector<std::string> variable_errors_;
  Instant start_;
  StageDeadlines deadlines_;
  UserTaskRunner user_tasks_;
  JobLogs logs_;
  std::size_t node_index_ = 0;
  std::string location_;
};

/// An epilogue may have stored the line, and then failed to release the job.
bool is_orphan_recorded(const FinishedJob& finished) {
  const auto [record, node_index] = build_final_record(finished);
  const std::string line = serialize_ledger_line(record, node_index);
  FallibleTask search([&] { return fmt::to_string(is_run_recorded(finished.config, line)); });
  return search.wait_for_result(Clock::now() + kLedgerSearchTimeout) == fmt::to_string(true);
}

}  // namespace

void finalize_node_job(Checkpoint checkpoint, Config config, const std::optional<HookCall>& call,
                       const std::optional<CheckpointStore>& store, Instant start) {
  std::vector<std::string> variable_errors = apply_user_variables(config, checkpoint.job.variables);
  FinishedJob finished{std::move(checkpoint), std::move(config)};
  if (call) {
    finished.exit = {call->exit_status, call->used.walltime, call->used.mem, start};
  } else {
    const std::string& pending_line = finished.checkpoint.pending_ledger_line;
    const bool is_stored =
        pending_line.empty() ? is_orphan_recorded(finished)
                             : LedgerAppendTask(finished.config, pending_line, DuplicateCheck::yes)
                                   .wait_for_append_result(Clock::now() + kLedgerSearchTimeout);
    if (is_stored && store) release_job(*store, finished.checkpoint.key);
    if (is_stored || !pending_line.empty()) return;
    start = Clock::now();
  }
  NodeSink sink(finished, call, store, std::move(variable_errors), start);
  finalize_job(finished, sink);
}

}  // namespace pbsmem

// The serialized field names of records, ledger lines and checkpoints, for writers and readers.
//
// visit_fields(value, field) calls field(name, member) for each member, const or not. Files of
// older versions lack a new field, so its type must be optional, bool, string or vector.
#pragma once

#include <concepts>
#include <type_traits>

#include "model/checkpoint.hpp"
#include "model/record.hpp"

namespace pbsmem::schema {

template <class Actual, class Expected>
concept Is = std::same_as<std::remove_const_t<Actual>, Expected>;

/// An enum, time or integer that a checkpoint stores as a number with no range check.
template <class Value>
struct RawNumber {
  Value& value;
};

/// Keys of the document header, and keys that only a ledger line has.
inline constexpr const char* kFormatKey = "format";
inline constexpr const char* kNodeCountKey = "node_count";
inline constexpr const char* kNodeKey = "node";
inline constexpr const char* kRoleKey = "role";
inline constexpr const char* kFirstRoleName = "first";
inline constexpr const char* kSisterRoleName = "sister";

void visit_fields(Is<Request> auto& request, auto&& field) {
  field("mem_bytes", request.mem);
  field("pmem_bytes", request.pmem);
  field("vmem_bytes", request.vmem);
  field("pvmem_bytes", request.pvmem);
  field("nodes", request.nodes);
  field("select", request.select);
  field("procs", request.procs);
  field("ncpus", request.ncpus);
  field("tasks", request.tasks);
}

void visit_fields(Is<MemoryEnforcement> auto& enforcement, auto&& field) {
  field("cgroup", enforcement.cgroup);
  field("cgroup_swap", enforcement.cgroup_swap);
  field("summed_rss", enforcement.summed_rss);
}

void visit_fields(Is<ResourceChange> auto& change, auto&& field) {
  field("name", change.name);
  field("value", change.value);
  field("old_value", change.old_value);
  field("line", change.line);
}

void visit_fields(Is<ProcessLimits> auto& limits, auto&& field) {
  field("address_space_bytes", limits.address_space);
  field("data_bytes", limits.data);
}

void visit_fields(Is<Peaks> auto& peaks, auto&& field) {
  field("peak_rss_bytes", peaks.rss);
  field("peak_rss_at_s", peaks.rss_at);
  field("peak_rss_upper_bytes", peaks.rss_upper);
  field("peak_is_lower_bound", peaks.at_least);
  field("mean_rss_bytes", peaks.mean_rss);
  field("peak_held_bytes", peaks.held);
  field("peak_swap_bytes", peaks.swap);
  field("peak_mapped_file_bytes", peaks.mapped_file);
  field("peak_page_table_bytes", peaks.page_tables);
  field("peak_process_rss_bytes", peaks.process_rss);
  field("peak_process_vmem_bytes", peaks.process_vmem);
  field("peak_process_data_bytes", peaks.process_data);
  field("peak_summed_rss_bytes", peaks.summed_rss);
  field("peak_summed_vmem_bytes", peaks.summed_vmem);
}

void visit_fields(Is<ProgramStats> auto& program, auto&& field) {
  field("name", program.name);
  field("processes", program.processes);
  field("largest_rss_bytes", program.largest_rss);
  field("largest_vmem_bytes", program.largest_vmem);
  field("largest_data_bytes", program.largest_data);
  field("failed", program.failed);
  field("signal", program.signal);
}

void visit_fields(Is<JobStep> auto& step, auto&& field) {
  field("command", step.command);
  field("program", step.program);
  field("start_s", step.start);
  field("end_s", step.end);
  field("processes", step.processes);
  field("peak_rss_bytes", step.peak_rss);
  field("peak_vmem_bytes", step.peak_vmem);
  field("exit_status", step.exit_status);
  field("signal", step.signal);
  field("stack_overflow", step.stack_overflow);
  field("shm_full", step.shm_full);
}

void visit_fields(Is<AllocationFailure> auto& failure, auto&& field) {
  field("at_s", failure.at);
  field("last_at_s", failure.last_at);
  field("command", failure.command);
  field("program", failure.program);
  field("count", failure.count);
  field("size_bytes", failure.size);
  field("reservation", failure.is_reservation);
  field("thread_stack", failure.is_thread_stack);
  field("probe", failure.is_probe);
  field("vmem_bytes", failure.vmem);
  field("data_bytes", failure.data);
  field("rss_bytes", failure.rss);
  field("threads", failure.threads);
  field("address_space_limit_bytes", failure.address_space_limit);
  field("data_limit_bytes", failure.data_limit);
  field("idle_since_s", failure.idle_since);
  field("rss_growth_bytes", failure.rss_growth);
  field("end_s", failure.end);
  field("exit_status", failure.exit_status);
  field("signal", failure.signal);
  field("worker", failure.is_worker);
  field("parent_failed_at_s", failure.parent_failed_at);
}

void visit_fields(Is<TimelineRow> auto& row, auto&& field) {
  field("elapsed_s", row.elapsed);
  field("rss_bytes", row.rss);
  field("swap_bytes", row.swap);
  field("largest_vmem_bytes", row.largest_vmem);
  field("processes", row.processes);
}

void visit_fields(Is<SamplingGap> auto& gap, auto&& field) {
  field("from_s", gap.from);
  field("to_s", gap.to);
}

void visit_fields(Is<OomKill> auto& kill, auto&& field) {
  field("program", kill.program);
  field("by_cgroup", kill.by_cgroup);
  field("cgroup_limit_bytes", kill.cgroup_limit);
}

void visit_fields(Is<LogMatch> auto& match, auto&& field) {
  field("kind", match.kind);
  field("line", match.line);
  field("file", match.file);
  field("size_bytes", match.size);
  field("fatal", match.is_fatal);
  field("superseded", match.is_superseded);
}

void visit_fields(Is<Note> auto& note, auto&& field) {
  field("code", note.code);
  field("text", note.text);
}

void visit_fields(Is<PolicyBreach> auto& breach, auto&& field) {
  field("killed", breach.killed);
  field("emergency", breach.emergency);
  field("used_bytes", breach.used);
  field("allowance_bytes", breach.allowance);
  field("by_request", breach.by_request);
  field("at_s", breach.at);
  field("audit", breach.audit);
}

void visit_fields(Is<MachineInfo> auto& machine, auto&& field) {
  field("kernel", machine.kernel);
  field("cores", machine.cores);
  field("ram_bytes", machine.ram);
  field("swap_bytes", machine.swap);
  field("ram_per_core_bytes", machine.ram_per_core);
}

/// The fields that a node report and its ledger line have in common.
void visit_usage_fields(Is<NodeReport> auto& node, auto&& field) {
  field("limits", node.measurement.limits);
  visit_fields(node.measurement.peaks, field);
  field("interval_s", node.measurement.interval);
  field("oom_kill", node.measurement.oom_kill);
  field("policy_breach", node.breach);
  field("machine", node.machine);
}

void visit_ledger_node_fields(Is<NodeReport> auto& node, auto&& field) {
  field(kNodeKey, node.name);
  field("node_cores", node.cores);
  field("node_mem_bytes", node.mem);
  visit_usage_fields(node, field);
}

void visit_fields(Is<NodeReport> auto& node, auto&& field) {
  field("name", node.name);
  field("cores", node.cores);
  field("mem_bytes", node.mem);
  field("heard", node.reported);
  visit_usage_fields(node, field);
  field("accounting", node.measurement.accounting);
  field("process_events", node.measurement.process_events);
  field("least_available_bytes", node.measurement.least_available);
  field("gaps", node.measurement.gaps);
  field("outlived_by", node.measurement.outlived_by);
  field("task_signal", node.task_signal);
  field("output_read", node.output_read);
  field("clues", node.log_matches);
  field("programs", node.measurement.programs);
  field("steps", node.measurement.steps);
  field("allocation_failures", node.measurement.allocation_failures);
  field("trace_incomplete", node.measurement.trace_incomplete);
  field("timeline", node.measurement.timeline);
}

/// The fields that every node's ledger line has.
void visit_job_fields(Is<Record> auto& record, auto&& field) {
  field("job_id", record.job_id);
  field("job_name", record.job_name);
  field("user", record.user);
  field("group", record.group);
  field("queue", record.queue);
  field("account", record.account);
  field("run_id", record.run_id);
  field("scheduler", record.scheduler);
  field("standalone", record.standalone);
  field("interactive", record.interactive);
  field("version", record.version);
  field("start_time", record.start_time);
  field("end_time", record.end_time);
  field("walltime_s", record.walltime);
  field("cores", record.cores);
  field("request", record.request);
  field("problem_size", record.problem_size);
}

/// The fields that are null in a sister's ledger line.
void visit_outcome_fields(Is<Record> auto& record, auto&& field) {
  field("exit_status", record.exit_status);
  field("verdict", record.verdict);
  field("explanation", record.explanation);
  field("suggested_request", record.suggested_request);
  field("recommended_request", record.recommendation.next_request);
  field("suggested_queue", record.recommendation.queue);
  field("suggested_changes", record.recommendation.changes);
  field("enforcement", record.site.enforcement);
  field("queue_defaults", record.queue_defaults);
  field("notes", record.notes);
  field("scheduler_mem_bytes", record.scheduler_mem);
}

void visit_fields(Is<Record> auto& record, auto&& field) {
  visit_job_fields(record, field);
  visit_outcome_fields(record, field);
  field("no_limit", record.no_limit);
  field("enclosing_job_id", record.enclosing_job_id);
  field("help_text", record.help_text);
  field("limits", record.limits);
  visit_fields(record.peaks, field);
  field("nodes", record.nodes);
}

// Checkpoints. Hooks and samplers of different versions exchange these, so no name may change.

void visit_fields(Is<Host> auto& host, auto&& field) {
  field("name", host.name);
  field("cores", host.cores);
  field("mem", host.mem);
  field("vmem", host.vmem);
}

void visit_fields(Is<Job> auto& job, auto&& field) {
  field("scheduler", RawNumber{job.scheduler});
  field("role", RawNumber{job.role});
  field("id", job.id);
  field("name", job.name);
  field("user", job.user);
  field("group", job.group);
  field("queue", job.queue);
  field("account", job.account);
  field("request", job.request);
  field("node", job.node);
  field("hosts", job.hosts);
  field("node_index", job.node_index);
  field("mom_priv", job.mom_priv);
  field("job_file", job.job_file);
  field("workdir", job.workdir);
  field("client_dir", job.client_dir);
  field("run", job.run);
  field("owner", job.owner);
  field("output_path", job.output_path);
  field("error_path", job.error_path);
  field("join", job.join);
  field("keep", job.keep);
  field("umask", job.umask);
  field("interactive", job.interactive);
  field("variables", job.variables);
}

void visit_fields(Is<ProcessId> auto& id, auto&& field) {
  field("pid", id.pid);
  field("started", RawNumber{id.started});
}

void visit_fields(Is<NamedProcess> auto& process, auto&& field) {
  visit_fields(process.id, field);
  field("name", process.name);
}

void visit_fields(Is<OutputFile> auto& file, auto&& field) {
  field("path", file.path);
  field("offset", RawNumber{file.offset});
}

void visit_fields(Is<Checkpoint> auto& checkpoint, auto&& field) {
  field("key", checkpoint.key);
  field("job", checkpoint.job);
  field("boot", checkpoint.boot_id);
  field("start", checkpoint.start);
  field("start_time", RawNumber{checkpoint.start_time});
  field("began", RawNumber{checkpoint.start_ticks});
  field("starter", checkpoint.starter);
  field("hook", checkpoint.hook);
  field("mom", checkpoint.mom);
  field("mom_stack", RawNumber{checkpoint.mom_stack});
  field("hold_to", checkpoint.address_space_limit);
  field("shell_needs_limit", checkpoint.shell_needs_limit);
  field("job_cgroup", checkpoint.job_cgroup);
  field("planned_limits", checkpoint.planned_limits);
  field("stdout_log", checkpoint.stdout_log);
  field("stderr_log", checkpoint.stderr_log);
  field("measured", checkpoint.snapshot.measurement);
  field("elapsed", checkpoint.snapshot.elapsed);
  field("processes", checkpoint.snapshot.processes);
  field("outputs", checkpoint.snapshot.outputs);
  field("complete", checkpoint.snapshot.complete);
  field("attributed_tasks", RawNumber{checkpoint.snapshot.attributed_task_count});
  field("breach", checkpoint.breach);
  field("sent_alerts", checkpoint.sent_alerts);
  field("pending_ledger_line", checkpoint.pending_ledger_line);
}

/// A type that is serialized as an object.
template <class Type>
concept HasSchema = requires(Type& value) { visit_fields(value, 0); };

}  // namespace pbsmem::schema

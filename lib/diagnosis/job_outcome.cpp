#include "diagnosis/job_outcome.hpp"

#include <algorithm>
#include <csignal>

#include "scheduler/adapter.hpp"

namespace pbsmem {

std::optional<DecodedExitStatus> decode_job_exit(const Record& record) {
  if (!record.exit_status) return std::nullopt;
  DecodedExitStatus exit =
      decode_exit_status(record.scheduler, *record.exit_status, record.interactive);
  // Torque 2.5 has one status for every limit.
  if (exit.cause == TerminationCause::memory_kill &&
      find_log_match(record, MessageKind::killed_time) != nullptr) {
    exit.cause = TerminationCause::walltime;
  }

  if (record.exit_status == kIntelFortranSegfaultStatus) exit.signal = SIGSEGV;
  return exit;
}

bool has_job_failed(const Record& record) {
  const auto exit = decode_job_exit(record);
  return exit && exit->cause != TerminationCause::success;
}

bool is_job_stopped(const Record& record) {
  const auto exit = decode_job_exit(record);
  using enum TerminationCause;
  return exit &&
         (exit->cause == walltime || exit->cause == other_limit || exit->cause == interrupted ||
          exit->signal == SIGTERM || exit->signal == SIGINT || exit->signal == SIGHUP);
}

bool has_failed_process(const Record& record) {
  return std::ranges::any_of(record.nodes, [](const NodeReport& node) {
    return std::ranges::any_of(node.measurement.programs, [](const ProgramStats& program) {
      // The writer in `yes | head` ends with SIGPIPE.
      return program.failed > (program.signal == SIGPIPE ? 1 : 0);
    });
  });
}

std::optional<finding::StepFailed> find_failed_step(const Record& record) {
  constexpr Seconds kMaxScriptTail = 5s;
  const auto exit = decode_job_exit(record);
  const auto has_ended_job = [&](const JobStep& step) {
    return has_job_failed(record) && !is_job_stopped(record) &&
           step.end >= record.walltime.value_or(0s) - kMaxScriptTail &&
           (step.signal ? step.signal == exit->signal : step.exit_status == record.exit_status);
  };
  const auto get_rank = [&](const JobStep& step) {
    // A launcher ends after the command whose status it passes on, and starts before it.
    return std::tuple(is_crash_signal(step.signal), has_ended_job(step),
                      !is_wrapper_program(step.program), step.start);
  };
  std::optional<finding::StepFailed> failed;
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const auto& steps = record.nodes[i].measurement.steps;
    const auto largest = std::ranges::max_element(steps, {}, &JobStep::peak_rss);
    for (const JobStep& step : steps) {
      // A crash of a small helper, such as a configure test, is not the job's failure.
      const bool is_main_crash = is_crash_signal(step.signal) && step.program == largest->program;
      if (!step.has_failed() || (!has_ended_job(step) && !is_main_crash)) continue;
      if (!failed || get_rank(step) > get_rank(failed->step)) failed = {i, step};
    }
  }
  return failed;
}

bool is_node_traced(const NodeReport& node) {
  const Measurement& measured = node.measurement;
  // A sampler that was only late loses no event, but one that died before the job's end does.
  const bool ends_in_gap = !measured.gaps.empty() && !measured.timeline.empty() &&
                           measured.gaps.back().to > measured.timeline.back().elapsed + 1s;
  return measured.allocation_failures && !measured.trace_incomplete && !ends_in_gap;
}

bool is_job_traced(const Record& record) {
  return std::ranges::all_of(record.nodes, is_node_traced);
}

bool can_output_change_verdict(const Record& record) {
  // Other nodes' ranks print to this log, and their measurements arrive later.
  if (record.nodes.size() != 1 || record.exit_status != 0 || !is_job_traced(record)) return true;
  const Measurement& measured = record.nodes.front().measurement;
  // mclapply's workers and a JVM's threads fail without an exit status.
  return !measured.allocation_failures->empty() || has_failed_process(record) ||
         has_java_process(record) ||
         std::ranges::contains(measured.programs, "R", &ProgramStats::name);
}

std::vector<const LogMatch*> list_log_matches(const Record& record) {
  std::vector<const LogMatch*> matches;
  for (const NodeReport& node : record.nodes) {
    for (const LogMatch& match : node.log_matches) matches.push_back(&match);
  }
  return matches;
}

const LogMatch* find_log_match(const Record& record, MessageKind kind) {
  const LogMatch* last = nullptr;
  for (const LogMatch* match : list_log_matches(record)) {
    if (get_message_kind(*match) == kind) last = match;
  }
  return last;
}

bool is_refusal_message(const LogMatch& match) {
  using enum MessageKind;
  const auto kind = get_message_kind(match);
  return kind == reservation || kind == aborted || kind == refused || kind == thread ||
         kind == library || kind == worker || kind == hint;
}

bool has_uncontradicted_message(const Record& record) {
  return !is_job_traced(record) &&
         std::ranges::any_of(list_log_matches(record),
                             [](const LogMatch* match) { return is_refusal_message(*match); });
}

bool has_segfault_message(const Record& record) {
  return !record.nodes.front().measurement.process_events &&
         find_log_match(record, MessageKind::crashed) != nullptr;
}

LimitUsage describe_limit(const Record& record, std::size_t node_index, bool is_data_limit,
                          Bytes limit) {
  LimitUsage usage{node_index, is_data_limit, limit};
  const LimitKind kind = is_data_limit ? LimitKind::data : LimitKind::address_space;
  if (const auto source =
          get_adapter(record.scheduler).find_limit_source(record.request, kind, limit)) {
    usage.resource = source->resource;
    usage.requested = source->size;
  }
  return usage;
}

std::vector<LimitUsage> list_limit_usages(const Record& record, std::size_t node_index,
                                          const ProcessLimits& limits) {
  const Measurement& measured = record.nodes[node_index].measurement;
  std::vector<LimitUsage> usages;
  for (const bool is_data : {false, true}) {
    const auto limit = is_data ? limits.data : limits.address_space;
    if (!limit) continue;
    LimitUsage& usage = usages.emplace_back(describe_limit(record, node_index, is_data, *limit));
    usage.used =
        (is_data ? measured.peaks.process_data : measured.peaks.process_vmem).value_or(0_B);
    const auto get_size = [is_data](const ProgramStats& program) {
      return is_data ? program.largest_data.value_or(program.largest_rss) : program.largest_vmem;
    };
    const auto largest = std::ranges::max_element(measured.programs, {}, get_size);
    if (largest == measured.programs.end()) continue;
    usage.program = largest->name;
    usage.used = std::max(usage.used, get_size(*largest));
  }
  return usages;
}

std::vector<LimitUsage> list_limit_usages(const Record& record) {
  std::vector<LimitUsage> usages;
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const NodeReport& node = record.nodes[i];
    // No process lived long enough to show its limits.
    const bool is_unseen = !record.peaks.process_vmem && node.reported && !record.no_limit &&
                           node.measurement.limits == ProcessLimits{};
    usages.append_range(list_limit_usages(
        record, i, is_unseen ? plan_effective_limits(record) : node.measurement.limits));
  }
  return usages;
}

}  // namespace pbsmem

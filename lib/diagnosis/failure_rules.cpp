// Jobs that failed with no proof that memory was the cause.

#include <algorithm>
#include <csignal>

#include "diagnosis/rules.hpp"

namespace pbsmem {
namespace {

/// pbsdsh, and any later command, hide a crash from the exit status. A crash of a helper or of a
/// configure test is no failure, so only a node's largest program counts.
std::optional<finding::ProcessCrash> find_main_crash(const Record& record) {
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const auto& programs = record.nodes[i].measurement.programs;
    if (!programs.empty() && is_crash_signal(programs.front().signal)) {
      return {{i, programs.front().name, false, *programs.front().signal}};
    }
  }
  for (std::size_t i = 0; i < record.nodes.size(); ++i) {
    const auto signal = record.nodes[i].task_signal;
    if (is_crash_signal(signal)) return {{i, "", true, *signal}};
  }
  if (has_segfault_message(record)) return {{0, "", false, SIGSEGV}};
  return std::nullopt;
}

std::optional<finding::MemoryCauseNotExcluded> find_possible_memory_cause(
    const Record& record, const DecodedExitStatus& exit) {
  using enum finding::MemoryCauseNotExcluded::Reason;
  const auto& nodes = record.nodes;
  if (exit.signal == SIGKILL && std::ranges::any_of(nodes, has_memory_pressure)) {
    return {{node_pressure}};
  }
  if (exit.cause == TerminationCause::walltime &&
      record.peaks.swap > get_resident_peak(record.peaks) / 10) {
    return {{swapping}};
  }
  if (find_fatal_refusal(record)) return {{refusal_without_limit}};
  if (find_nonfatal_refusal(record)) return {{earlier_refusal}};
  const bool has_ended_itself = exit.cause == TerminationCause::success ||
                                exit.cause == TerminationCause::failed ||
                                is_crash_signal(exit.signal);
  const auto usages = list_limit_usages(record);
  if (!has_ended_itself) {
    // A process that retries a refused allocation runs until it is stopped.
    for (const LimitUsage& usage : usages) {
      if (!is_node_traced(nodes[usage.node_index]) && usage.get_share() >= kNearLimitShare &&
          !usage.program.empty() && usage.program != "java") {
        return {{near_limit, usage}};
      }
    }
    return std::nullopt;
  }
  if (const auto refusal = infer_possible_refusal(record)) {
    return {{refusal->kind == Refusal::Kind::worker       ? hidden_worker_errors
             : refusal->kind == Refusal::Kind::allocation ? message_under_limit
                                                          : near_limit,
             refusal->usage}};
  }
  if (has_uncontradicted_message(record)) return {{message}};
  if (!usages.empty() && !is_job_traced(record) &&
      std::ranges::none_of(nodes, &NodeReport::output_read)) {
    return {{output_unread, usages.front()}};
  }
  if (!std::ranges::all_of(nodes, &NodeReport::reported)) return {{node_not_reported}};
  if (!record.peaks.rss) return {{not_measured}};
  return std::nullopt;
}

DiagnosisFinding assess_memory_cause(const Record& record, const DecodedExitStatus& exit) {
  if (const auto suspicion = find_possible_memory_cause(record, exit)) return *suspicion;
  // Without a limit there is nothing to refuse.
  if (!is_job_traced(record) && !list_limit_usages(record).empty())
    return finding::NoMemoryEvidence{};
  const auto is_last_message = [](const LogMatch* match) {
    return is_refusal_message(*match) && !match->is_superseded &&
           get_message_kind(*match) != MessageKind::worker;
  };
  return finding::MemoryCauseExcluded{
      is_job_traced(record) && !is_job_stopped(record) &&
      std::ranges::any_of(list_log_matches(record), is_last_message)};
}

}  // namespace

std::optional<Diagnosis> diagnose_failure(const Record& record) {
  const auto exit = decode_job_exit(record);
  const auto crash = find_main_crash(record);
  const bool has_failed_workers =
      find_log_match(record, MessageKind::worker) != nullptr && !list_limit_usages(record).empty();
  if (!exit || (!has_job_failed(record) && !crash && !has_failed_workers)) return std::nullopt;
  const auto failed = find_failed_step(record);
  const bool has_own_status =
      failed && !failed->step.signal && !is_wrapper_program(failed->step.program);
  Diagnosis diagnosis{Verdict::failed_other, {finding::JobFailed{crash, has_own_status}}};
  if (exit->cause == TerminationCause::never_started && !record.peaks.rss) {
    diagnosis.verdict = Verdict::unmeasured;
    return diagnosis;
  }
  if (failed) diagnosis.findings.emplace_back(*failed);
  diagnosis.findings.push_back(assess_memory_cause(record, *exit));
  auto overuse = diagnose_policy_breach(record);
  if (!overuse) overuse = diagnose_overuse(record);
  if (overuse) {
    diagnosis.findings.append_range(overuse->findings);
    diagnosis.recommendation = overuse->recommendation;
  }
  return diagnosis;
}

}  // namespace pbsmem

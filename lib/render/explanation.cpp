#include "render/explanation.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "diagnosis/diagnose.hpp"
#include "model/message_kind.hpp"
#include "model/totals.hpp"
#include "render/finding_text.hpp"
#include "render/format.hpp"
#include "render/recommendation_text.hpp"

namespace pbsmem {
namespace {

SentenceList format_explanation(const Record& record, const Diagnosis& diagnosis,
                                CommandDetail detail) {
  SentenceList sentences = format_findings(record, diagnosis.findings, detail);
  Recommendation recommendation = diagnosis.recommendation;
  for (ResourceChange& change : recommendation.changes) {
    // `pbsmem run -l` is no qsub command line.
    if (record.standalone && change.line == kCommandLine) change.line.reset();
  }
  sentences.append_range(format_recommendation(recommendation));
  return sentences;
}

/// An unrelated error is evidence only against a refusal.
void remove_unused_error_matches(Record& record) {
  const auto has_refusals = [](const NodeReport& node) {
    return node.measurement.allocation_failures && !node.measurement.allocation_failures->empty();
  };
  if (std::ranges::any_of(record.nodes, has_refusals)) return;
  for (NodeReport& node : record.nodes) {
    std::erase_if(node.log_matches, [](const LogMatch& match) {
      return is_unrelated_error_kind(get_message_kind(match));
    });
  }
}

}  // namespace

void explain_job(Record& record) {
  compute_job_totals(record);
  remove_unused_error_matches(record);
  const Diagnosis diagnosis = diagnose_job(record);
  record.verdict = diagnosis.verdict;
  record.explanation = format_explanation(record, diagnosis, CommandDetail::arguments);
  record.recommendation = diagnosis.recommendation;
  record.suggested_request = diagnosis.recommendation.request;
  for (const JobNote& job_note : diagnosis.notes) {
    Note note = format_note(record, job_note);
    if (!std::ranges::contains(record.notes, note.code, &Note::code)) {
      record.notes.push_back(std::move(note));
    }
  }
}

Record remove_arguments(Record record) {
  if (!record.explanation.empty()) {
    record.explanation =
        format_explanation(record, diagnose_job(record), CommandDetail::program_only);
  }
  for (NodeReport& node : record.nodes) {
    node.log_matches.clear();  // a quoted line may echo a command
    for (JobStep& step : node.measurement.steps) step.command = step.program;
    if (!node.measurement.allocation_failures) continue;
    for (auto& failure : *node.measurement.allocation_failures) failure.command = failure.program;
  }
  return record;
}

std::string explain_breach(const Record& record) {
  Record totalled = record;
  compute_job_totals(totalled);
  const auto diagnosis = diagnose_policy_breach(totalled);
  if (!diagnosis) return {};
  SentenceList sentences = format_explanation(totalled, *diagnosis, CommandDetail::program_only);
  if (const auto& request = diagnosis->recommendation.request) {
    sentences.push_back("Next time, ask for at least: #PBS -l " + *request);
  }
  return sanitize_ascii(fmt::to_string(fmt::join(sentences, " ")));
}

std::string format_refusal_notice(const AllocationFailure& failure, RefusalOutcome outcome) {
  return fmt::format("{} was refused {} at {}{}.", format_display_name(failure.command, 60),
                     failure.size ? format_bytes(*failure.size) + " of memory" : "memory",
                     format_hms(failure.at),
                     outcome == RefusalOutcome::stalled ? ", and has stalled" : "");
}

}  // namespace pbsmem

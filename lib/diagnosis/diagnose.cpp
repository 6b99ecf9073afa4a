#include "diagnosis/diagnose.hpp"

#include "diagnosis/rules.hpp"

namespace pbsmem {
namespace {

/// The first rule that applies gives the verdict: causes of death, then the size of the request.
Diagnosis apply_verdict_rules(const Record& record) {
  auto breach = diagnose_policy_breach(record);
  if (breach && breach->verdict == Verdict::policy_killed) return *breach;
  for (const auto rule : {diagnose_oom_kill, diagnose_scheduler_kill, diagnose_refusal}) {
    if (auto death = rule(record)) return *death;
  }
  auto diagnosis = diagnose_other_limit(record);
  if (!diagnosis) diagnosis = diagnose_failure(record);
  if (!diagnosis) diagnosis = std::move(breach);
  if (!diagnosis) diagnosis = diagnose_overuse(record);
  if (!diagnosis) diagnosis = diagnose_request_size(record);
  add_nonfatal_refusal(*diagnosis, record);
  return *diagnosis;
}

}  // namespace

Diagnosis diagnose_job(const Record& record) {
  Diagnosis diagnosis = apply_verdict_rules(record);
  diagnosis.notes.append_range(list_notes(record, diagnosis.verdict));
  return diagnosis;
}

}  // namespace pbsmem

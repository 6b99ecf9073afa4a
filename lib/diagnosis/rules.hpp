// The rules that give a verdict. Each takes a record with its totals, and returns nothing if it
// does not apply.
#pragma once

#include <optional>
#include <vector>

#include "diagnosis/diagnose.hpp"
#include "diagnosis/job_outcome.hpp"
#include "sizing/recommendation.hpp"

namespace pbsmem {

// kill_rules.cpp
std::optional<Diagnosis> diagnose_oom_kill(const Record& record);
std::optional<Diagnosis> diagnose_scheduler_kill(const Record& record);

// traced_refusals.cpp
/// The largest of the kernel's refusals that a process did not survive.
std::optional<Refusal> find_fatal_refusal(const Record& record);
/// The largest of the others, routine probing aside.
std::optional<Refusal> find_nonfatal_refusal(const Record& record);

// inferred_refusals.cpp, for the nodes that were not traced
/// The limit that a message and the measurements agree on, or that a process crashed against.
std::optional<Refusal> infer_refusal(const Record& record);
/// The limit to raise if memory was the cause, where that is possible but not proved.
std::optional<Refusal> infer_possible_refusal(const Record& record);
/// The largest size in a message that a process failed with.
std::optional<Refusal> find_largest_printed_refusal(const Record& record);

// allocation_failure_rules.cpp
std::optional<Diagnosis> diagnose_refusal(const Record& record);
/// Adds a refusal that was survived, or else one that is possible, to a verdict of another rule.
void add_nonfatal_refusal(Diagnosis& diagnosis, const Record& record);

// failure_rules.cpp
std::optional<Diagnosis> diagnose_failure(const Record& record);

// other_limit_rules.cpp
std::optional<Diagnosis> diagnose_other_limit(const Record& record);

// usage_rules.cpp
std::optional<Diagnosis> diagnose_overuse(const Record& record);
Diagnosis diagnose_request_size(const Record& record);

// notes.cpp
std::vector<JobNote> list_notes(const Record& record, Verdict verdict);

}  // namespace pbsmem

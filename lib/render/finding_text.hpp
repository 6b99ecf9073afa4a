// The sentences for each finding and note of a diagnosis.
#pragma once

#include <string>
#include <vector>

#include "model/diagnosis.hpp"

namespace pbsmem {

enum class CommandDetail { arguments, program_only };

/// Each element starts a new line of the report.
using SentenceList = std::vector<std::string>;

/// `record` has its totals.
SentenceList format_findings(const Record& record, const std::vector<DiagnosisFinding>& findings,
                             CommandDetail detail);
Note format_note(const Record& record, const JobNote& note);

// For format_findings().
SentenceList format_limit_reached(const Record& record, const Refusal& refusal);
SentenceList format_unsatisfiable_size(const Record& record,
                                       const finding::SizeUnsatisfiable& finding);
SentenceList format_other_limit(const Record& record, const finding::OtherLimitReached& finding);
std::string format_reserved_share(const Refusal& refusal);

}  // namespace pbsmem

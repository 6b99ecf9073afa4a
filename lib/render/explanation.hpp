// The sentences of a record. All are printable ASCII.
#pragma once

#include <string>

#include "model/record.hpp"

namespace pbsmem {

/// Totals the nodes, diagnoses the job, and sets the verdict, explanation, notes and advice.
/// Keeps the notes that `record` already has.
void explain_job(Record& record);

/// An explained record without any command's arguments, for the ledger, syslog and mail.
Record remove_arguments(Record record);

/// One line for a record with a policy breach on some node, finished or not: the use, the
/// allowance and the request to make.
std::string explain_breach(const Record& record);

/// One line that tells a running job's user of a refusal.
std::string format_refusal_notice(const AllocationFailure& failure, RefusalOutcome outcome);

}  // namespace pbsmem

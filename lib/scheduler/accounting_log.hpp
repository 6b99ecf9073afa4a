// The server's accounting log, as Torque, OpenPBS and PBS Pro write it. Pure.
#pragma once

#include <optional>
#include <string_view>

#include "model/record.hpp"

namespace pbsmem {

/// The run that an E (end) or R (rerun) record describes; absent for any other record, for an
/// array's own record and for a job that never ran. `peaks` has the scheduler's figures for the
/// whole job, and `nodes` has no measurement. Throws Error if `line` is not an accounting record.
std::optional<Record> parse_accounting_record(std::string_view line);

}  // namespace pbsmem

// What the reports of earlier runs advised. Pure.
#pragma once

#include <string>
#include <vector>

#include "model/record.hpp"

namespace pbsmem {

/// The run's request with its suggested changes.
Request get_suggested_request(const Record& record);

/// Whether `request` gives no more than the run had, in what its report advised to raise.
bool is_repeat_of_failed_request(const Request& request, const Record& record);

/// The largest of each resource in the runs' suggested requests, as an argument of qsub -l; empty
/// if they have none.
std::string merge_suggested_requests(const std::vector<const Record*>& records);

}  // namespace pbsmem

// The indices of array tasks, and qsub's syntax for a set of them.
#pragma once

#include <array>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "model/request.hpp"

namespace pbsmem {

/// The variables that give a task its index, under any scheduler.
inline constexpr std::array kArrayIndexVariables{"PBS_ARRAYID", "PBS_ARRAY_INDEX"};

/// 7 for "52[7].head". Absent for a job outside an array, and for the array itself.
std::optional<int> get_array_index(std::string_view job_id);

/// The values of qsub's array option that submit exactly `indices`, one for each call of qsub:
/// {"3,7-9"} for -t, or {"3-4:2", "7-9"} for -J.
std::vector<std::string> format_array_ranges(Scheduler scheduler, const std::set<int>& indices);

}  // namespace pbsmem

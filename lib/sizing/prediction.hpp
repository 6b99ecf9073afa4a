// The size to request for the next run of a job, from its earlier runs. Pure.
#pragma once

#include <cstddef>
#include <span>

#include "base/bytes.hpp"

namespace pbsmem {

/// Older runs are ignored, so that a job that has changed is not sized by its past.
constexpr std::size_t kPredictionWindow = 100;

/// Whether the earlier runs and the next are known to have one problem size, which leaves little
/// to vary.
enum class ProblemSizes { unknown, equal };

/// An upper prediction bound on the next of `sizes`, which are oldest first. It is above the
/// largest in the window, by a margin that grows with their spread and their recent growth, and
/// falls with their count. 0 if no size is positive.
Bytes predict_size(std::span<const Bytes> sizes,
                   ProblemSizes problem_sizes = ProblemSizes::unknown);

/// Rounds up in steps of 10 MiB, 100 MiB, 512 MiB or 1 GiB, to at least 100 MiB. A prediction's
/// margin can be 2%, so round_size_up()'s steps of up to 25% would outweigh it.
Bytes round_prediction_up(Bytes size);

}  // namespace pbsmem

// A recommendation's reasons and edits, as sentences.
#pragma once

#include <string>
#include <vector>

#include "model/recommendation.hpp"

namespace pbsmem {

/// Why there is no request; or what the request needs besides, and where to put it.
std::vector<std::string> format_recommendation(const Recommendation& recommendation);

}  // namespace pbsmem

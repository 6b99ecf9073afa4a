// Reads a query's inputs on all cores.
#pragma once

#include <memory>

#include "aggregate/dataset.hpp"
#include "aggregate/query.hpp"

namespace pbsmem::summary {

/// Throws Error for an argument that cannot be read, and for the first entry of a newer format.
std::unique_ptr<Dataset> scan_inputs(const Query& query);

}  // namespace pbsmem::summary

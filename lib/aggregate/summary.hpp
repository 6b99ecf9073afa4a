// The runs that a query selects, grouped.
#pragma once

#include <memory>
#include <vector>

#include "aggregate/group.hpp"
#include "aggregate/suggestion.hpp"
#include "aggregate/suspect_nodes.hpp"

namespace pbsmem::summary {

struct Summary {
  Query query;
  std::unique_ptr<const Dataset> dataset;
  RowList runs;     ///< kept only for a list of jobs and for the page
  Grouping groups;  ///< for a list of jobs, a group for each run
  RequestSuggester suggester;
  JobTotals totals;
  std::vector<FailureOutlierNode> suspect_nodes;  ///< only if the query groups by node
};

/// The result depends neither on the order of files and lines nor on threads. Throws Error.
Summary build_summary(const Query& query);

/// The steps of build_summary() that follow reading the inputs.
Summary summarize_dataset(const Query& query, std::unique_ptr<Dataset> dataset);

}  // namespace pbsmem::summary

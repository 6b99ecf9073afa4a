// The sentences around a summary's figures. They may contain users' text, unescaped.
#pragma once

#include <string>
#include <vector>

#include "aggregate/result_table.hpp"
#include "render/table.hpp"

namespace pbsmem::summary {

/// What the displayed headings mean.
std::vector<std::string> format_legend(const ResultTable& table);

/// What the rows cover and exclude, and the suspect nodes.
std::vector<std::string> format_findings(const Summary& summary);

/// The results of --what-if, and the limits of ledger data.
std::vector<std::string> format_what_if_findings(const Summary& summary,
                                                 const PolicyScenarios& scenarios);
/// The jobs and core-hours that would be killed at each value of ram_per_core.
Table make_scenario_table(const Summary& summary, const PolicyScenarios& scenarios);

/// For stderr: what was skipped or could not be read, in a bounded number of lines.
std::vector<std::string> format_input_warnings(const Dataset& dataset);

}  // namespace pbsmem::summary

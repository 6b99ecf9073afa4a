// A report's content, as plain text that the log, the full text and the page each lay out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/record.hpp"
#include "render/table.hpp"

namespace pbsmem {

/// The text before the suggested request, such as "Next time, ask for at least:".
std::string get_advice_heading(const Record& record);

/// Job, Peak memory and Requested.
std::vector<LabeledValue> list_main_fields(const Record& record);
LabeledValue build_peak_field(const Record& record);

/// What a help desk would ask for.
std::vector<LabeledValue> list_support_fields(const Record& record);

/// The distinct messages in the job's output, the max_count informative first, and where a user
/// finds them.
std::vector<LogMatch> select_top_matches(const Record& record, std::size_t max_count);

/// Over all nodes, the largest first. Rows past `max_count` are counted in a last row.
Table build_program_table(const Record& record, std::size_t max_count);

/// The steps that failed, then the largest, by start time.
struct NodeStep {
  const NodeReport* node;
  const JobStep* step;
};
std::vector<NodeStep> select_main_steps(const Record& record, std::size_t max_count);
/// Empty for a job of one command without arguments, which the programs describe.
Table build_step_table(const Record& record, std::size_t max_count, std::size_t command_width);
/// A longer command loses its directories and its long options that have no value, then its end.
std::string abbreviate_command(std::string_view command, std::size_t max_length);

/// If there are more than `max_count` nodes, the fullest and the emptiest.
Table build_node_table(const Record& record, std::size_t max_count);

/// The node with the highest peak.
const NodeReport& find_largest_node(const Record& record);

}  // namespace pbsmem

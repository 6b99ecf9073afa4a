// The charts of the summary's page. Each function returns HTML sections.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "aggregate/summary.hpp"

namespace pbsmem::summary {

/// `title` and `description` are plain text, and `body` is HTML.
std::string render_page_section(std::string_view title, std::string_view description,
                                std::string_view body);

/// Memory and failures by day or week. Empty if no run has an end time.
std::string render_time_charts(const Summary& summary);

/// Without `ram_per_core`, the line is the value that most runs' nodes recorded.
std::string render_memory_histogram(const Summary& summary, std::optional<Bytes> ram_per_core);

/// Bar charts of the users and nodes with the highest values.
std::string render_rankings(const Summary& summary, const Grouping& users, const Grouping& nodes);

}  // namespace pbsmem::summary

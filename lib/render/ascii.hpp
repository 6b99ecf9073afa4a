// Text layout for a log of 80 columns. Each function returns whole lines.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/measurement.hpp"
#include "render/table.hpp"

namespace pbsmem {

constexpr std::size_t kLogWidth = 80;
constexpr std::size_t kLabelWidth = 13;

/// Breaks at spaces, and inside a word that is longer than a line. `label` is a hanging indent.
std::string render_ascii_paragraph(std::string_view text, std::string_view label = {});

std::string render_ascii_table(const Table& table);

/// Resident memory over time. A column shows the maximum of its interval, so no spike is lost.
/// Empty if there are too few rows to draw.
std::string render_ascii_chart(const std::vector<TimelineRow>& timeline);

}  // namespace pbsmem

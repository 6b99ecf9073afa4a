// Aligned columns of ASCII text. It holds no rows, so a table may have millions.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "render/table.hpp"

namespace pbsmem {

class TextTableLayout {
 public:
  /// `gap_width` spaces separate the columns.
  TextTableLayout(std::vector<Table::Column> columns, std::size_t gap_width);

  /// Widens each column to its cell. Call it for every row before formatting any.
  void update_column_widths(std::span<const std::string> cells);

  /// Each returns one line with its newline, and without trailing spaces.
  std::string format_header() const;
  std::string format_row(std::span<const std::string> cells) const;

  /// As format_row(), for the cells `get_cell(0)` to `get_cell(cell_count - 1)`.
  void append_row(std::string& text, std::size_t cell_count, auto get_cell) const {
    const std::size_t start = text.size();
    std::size_t offset = start;
    text.append(std::reduce(widths_.begin(), widths_.end(), gap_width_ * widths_.size()), ' ');
    for (std::size_t index = 0; index < cell_count; ++index) {
      const auto& cell = get_cell(index);
      const std::size_t width = std::max(widths_.at(index), cell.size());
      if (width > widths_[index]) text.append(width - widths_[index], ' ');
      cell.copy(&text[offset + (columns_[index].numeric ? width - cell.size() : 0)], cell.size());
      offset += width + gap_width_;
    }
    text.resize(start + std::string_view(text).substr(start).find_last_not_of(' ') + 1);
    text += '\n';
  }

 private:
  std::vector<Table::Column> columns_;
  std::vector<std::size_t> widths_;
  std::size_t gap_width_;
};

}  // namespace pbsmem

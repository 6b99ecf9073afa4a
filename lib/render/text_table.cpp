#include "render/text_table.hpp"

#include <algorithm>
#include <utility>

namespace pbsmem {

TextTableLayout::TextTableLayout(std::vector<Table::Column> columns, std::size_t gap_width)
    : columns_(std::move(columns)), gap_width_(gap_width) {
  for (const Table::Column& column : columns_) widths_.push_back(column.title.size());
}

void TextTableLayout::update_column_widths(std::span<const std::string> cells) {
  for (std::size_t index = 0; index < cells.size(); ++index) {
    widths_.at(index) = std::max(widths_.at(index), cells[index].size());
  }
}

std::string TextTableLayout::format_header() const {
  std::vector<std::string> titles(columns_.size());
  std::ranges::transform(columns_, titles.begin(), &Table::Column::title);
  return format_row(titles);
}

std::string TextTableLayout::format_row(std::span<const std::string> cells) const {
  std::string line;
  append_row(line, cells.size(), [cells](std::size_t index) -> auto& { return cells[index]; });
  return line;
}

}  // namespace pbsmem

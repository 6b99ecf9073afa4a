// Rows of plain text, before they become columns in a terminal or a table on a page.
#pragma once

#include <string>
#include <vector>

namespace pbsmem {

struct Table {
  struct Column {
    std::string title;
    bool numeric = false;  ///< aligned to the right
  };
  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;
};

/// "Peak memory", "2.6 GiB at 00:41:02".
struct LabeledValue {
  std::string label;
  std::string value;
};

}  // namespace pbsmem

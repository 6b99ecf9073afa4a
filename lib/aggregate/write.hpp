// The formats of a summary. Each streams to `output`, whose errors the caller checks.
#pragma once

#include <cstdio>

#include "aggregate/result_table.hpp"

namespace pbsmem::summary {

/// ASCII, for a terminal or a mail.
void write_text(std::FILE* output, const Summary& summary, const ResultTable& table);
void write_csv(std::FILE* output, const ResultTable& table);
void write_json(std::FILE* output, const ResultTable& table);

struct PageOptions {
  std::string sort_column;  ///< of the query's own table
  std::size_t row_limit = 0;
  std::optional<Bytes> ram_per_core;  ///< the site's, for the histogram
};

/// One self-contained page, for a query with `is_for_page`. Sets the summary's suspect nodes.
void write_html(std::FILE* output, Summary& summary, const PageOptions& options);

}  // namespace pbsmem::summary

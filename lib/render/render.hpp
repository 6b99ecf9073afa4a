// The output formats of an explained record.
#pragma once

#include <string>
#include <string_view>

#include "config/config.hpp"
#include "model/record.hpp"

namespace pbsmem {

/// For the job's log: ASCII, 80 columns, one screen; a few lines for a short job that fitted.
/// `details` is the record's location, and may be empty.
std::string render_log(const Record& record, std::string_view details);

/// The full text, with every node and what a help desk would ask for.
std::string render_text(const Record& record);

/// The timeline.
std::string render_csv(const Record& record);

/// One self-contained page.
std::string render_html(const Record& record);

struct Renderer {
  std::string_view extension;
  std::string (*render)(const Record&);
};
Renderer get_renderer(ReportFormat format);

}  // namespace pbsmem

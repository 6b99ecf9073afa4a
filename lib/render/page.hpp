// The parts of a self-contained HTML page: no network, for any width and for dark mode. Every
// argument but `body` and `assets` is plain text, and is escaped here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "render/table.hpp"

namespace pbsmem {

/// Constant CSS and JavaScript. A page without a script forbids all scripts.
struct PageAssets {
  std::string_view style;
  std::string_view script;
};

/// The document, with `title` as its heading and `body`, which is HTML, below it.
std::string render_html_page(std::string_view title, std::string_view body,
                             const PageAssets& assets = {});

/// <tag class="css_class">text</tag>. The page styles p.muted, p.lead and pre.
std::string render_html_element(std::string_view tag, std::string_view text,
                                std::string_view css_class = {});

/// Scrolls sideways by itself where the screen is too narrow.
std::string render_html_table(const Table& table);
std::string render_html_fields(const std::vector<LabeledValue>& facts);

/// A colour of the page's palette.
enum class Color { blue, violet, grey, green, amber, red };

/// `body` in a box with a coloured edge.
std::string render_html_panel(Color color, std::string_view body);

/// Points run from 0 to 1, left to right and bottom to top.
struct Plot {
  struct PlotPoint {
    double x = 0;
    double y = 0;
  };
  enum class SeriesShape { area, line, dashed, columns };
  struct PlotSeries {
    std::string label;
    Color color = Color::blue;
    SeriesShape shape = SeriesShape::line;
    std::vector<PlotPoint> points;
  };
  struct AxisTick {
    double x = 0;
    std::string label;
  };
  struct PlotInterval {
    double start_x = 0;
    double end_x = 0;
    std::string label;
    Color color = Color::grey;
  };

  std::string description;            ///< for screen readers
  std::vector<std::string> x_labels;  ///< evenly spaced, from the left edge to the right
  std::vector<std::string> y_labels;  ///< evenly spaced, from the bottom to the top
  std::vector<PlotSeries> series;
  std::vector<AxisTick> x_ticks;        ///< in place of `x_labels`
  std::vector<std::string> tooltips;    ///< for columns of equal width
  std::vector<PlotInterval> intervals;  ///< labelled bars below the x axis
};

/// An SVG that stretches with the page while its labels keep their size, with a legend.
std::string render_html_plot(const Plot& plot);

/// The top of an axis that reaches `largest`, chosen so that each quarter is a round size.
Bytes round_axis_maximum(Bytes largest);

}  // namespace pbsmem

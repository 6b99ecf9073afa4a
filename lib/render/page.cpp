#include "render/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace pbsmem {
namespace {

constexpr std::string_view kPageStyle = R"(
:root{color-scheme:light dark;--background:#fff;--text:#1c2128;--muted:#59636e;--border:#d8dee4;
--panel:#f5f7f9;--blue:#1f6feb;--violet:#8250df;--grey:#6e7781;--green:#1a7f37;--amber:#a66a00;
--red:#cf222e}
@media(prefers-color-scheme:dark){:root{--background:#11151b;--text:#e6edf3;--muted:#9aa5b1;
--border:#30363d;--panel:#1b212a;--blue:#58a6ff;--violet:#bc8cff;--grey:#8b949e;--green:#3fb950;
--amber:#d9a425;--red:#ff7b72}}
*{box-sizing:border-box}
body{margin:0 auto;padding:1rem;max-width:58rem;background:var(--background);color:var(--text);
font:16px/1.5 system-ui,sans-serif}
h1,p,li,dd,pre{overflow-wrap:anywhere}
h1{font-size:1.4rem;margin:.5rem 0 1rem}
h2{font-size:1.1rem;margin:1.8rem 0 .6rem}
p{margin:.4rem 0}
ul{padding-left:1.2rem}
.lead{font-size:1.15rem;font-weight:600}
.muted,dt,th,.legend,.xs,.ys{color:var(--muted)}
pre{margin:.4rem 0;padding:.5rem .7rem;background:var(--background);border:1px solid var(--border);
border-radius:4px;white-space:pre-wrap;user-select:all}
summary{cursor:pointer;padding:.3rem 0}
.panel{margin:0 0 1rem;padding:.6rem 1rem;background:var(--panel);border-radius:4px;
border-left:5px solid var(--color)}
dl{display:grid;grid-template-columns:minmax(6.5rem,max-content) minmax(55%,1fr);gap:.25rem 1rem}
dd{margin:0}
.scroll{overflow-x:auto}
table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
th,td{padding:.3rem .6rem;text-align:left;border-bottom:1px solid var(--border)}
th:first-child,td:first-child{padding-left:0}
th{font-weight:500;font-size:.85rem;vertical-align:bottom}
.n{text-align:right}
td.n{white-space:nowrap}
figure{display:grid;grid-template-columns:auto minmax(0,1fr);gap:0 .5rem;margin:1.2rem 0;
font-size:.8rem}
.ys{display:flex;flex-direction:column-reverse;justify-content:space-between;text-align:right;
margin:-.75em 0}
.xs{grid-column:2;display:flex;justify-content:space-between}
.ticks{position:relative;height:1.5em}
.ticks span{position:absolute;transform:translateX(-50%);white-space:nowrap}
.interval{grid-column:2;margin-top:.2rem;white-space:nowrap;overflow:hidden;text-overflow:ellipsis}
.interval i{display:block;height:.35rem;border-radius:2px}
rect{fill:transparent}
rect:hover{fill:var(--text);fill-opacity:.08}
figure svg{width:100%;height:14rem;overflow:visible}
path{fill:none;stroke:var(--color);stroke-width:1.5;stroke-linejoin:round;
vector-effect:non-scaling-stroke}
path.grid{stroke:var(--border);stroke-width:1}
path.area{fill:var(--color);fill-opacity:.25}
path.columns{fill:var(--color);stroke:none}
path.dashed{stroke-dasharray:6 4}
.legend{grid-column:1/3;display:flex;flex-wrap:wrap;gap:.1rem 1.2rem;margin-top:.5rem}
.legend i{display:inline-block;width:1.3rem;margin-right:.4rem;vertical-align:middle;
border-top:2px solid var(--color)}
.legend .dashed{border-top-style:dashed}
.legend .columns{border-top-width:.6rem}
.legend .area{border-top-width:.6rem;opacity:.6}
@media(max-width:30rem){body{font-size:15px}th,td{padding:.3rem .35rem}}
)";

std::string format_color_style(Color color) {
  constexpr std::array kColorNames{"blue", "violet", "grey", "green", "amber", "red"};
  return fmt::format(R"x(style="--color:var(--{})")x",
                     kColorNames.at(static_cast<std::size_t>(color)));
}

std::string_view get_shape_class(Plot::SeriesShape shape) {
  constexpr std::array kShapeClasses{"area", "line", "dashed", "columns"};
  return kShapeClasses.at(static_cast<std::size_t>(shape));
}

/// In a view box of 1000 by 400.
std::string render_svg_path(const Plot::PlotSeries& series) {
  if (series.points.empty()) return {};
  std::string path;
  const auto append_point = [&path](Plot::PlotPoint point) {
    fmt::format_to(std::back_inserter(path), "{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L',
                   1000 * std::clamp(point.x, 0.0, 1.0), 400 * (1 - std::clamp(point.y, 0.0, 1.0)));
  };
  const bool is_area = series.shape == Plot::SeriesShape::area;
  if (is_area) append_point({series.points.front().x, 0});
  std::ranges::for_each(series.points, append_point);
  if (is_area) append_point({series.points.back().x, 0});
  return fmt::format(R"(<path class="{}" {} d="{}"/>)", get_shape_class(series.shape),
                     format_color_style(series.color), path);
}

std::string render_axis_labels(std::string_view css_class, const std::vector<std::string>& labels) {
  std::string spans;
  for (const std::string& label : labels) spans += render_html_element("span", label);
  return fmt::format(R"(<div class="{}">{}</div>)", css_class, spans);
}

std::string render_axis_ticks(const std::vector<Plot::AxisTick>& ticks) {
  std::string spans;
  for (const auto& [x, label] : ticks) {
    spans += fmt::format(R"(<span style="left:{:.1f}%">{}</span>)", 100 * x, escape_html(label));
  }
  return fmt::format(R"(<div class="xs ticks">{}</div>)", spans);
}

std::string render_intervals(const std::vector<Plot::PlotInterval>& intervals) {
  constexpr double kMinWidth = 0.006;
  std::string html;
  for (const auto& [start_x, end_x, label, color] : intervals) {
    const double left = std::clamp(start_x, 0.0, 1 - kMinWidth);
    html += fmt::format(
        R"x(<div class="interval" {}><i style="margin-left:{:.1f}%;width:{:.1f}%;background:var(--color)"></i><div style="text-align:{}">{}</div></div>)x",
        format_color_style(color), 100 * left,
        100 * std::clamp(end_x - left, kMinWidth, std::max(kMinWidth, 1 - left)),
        start_x + end_x < 0.67   ? "left"
        : start_x + end_x > 1.33 ? "right"
                                 : "center",
        escape_html(label));
  }
  return html;
}

std::string render_tooltips(const std::vector<std::string>& tooltips) {
  std::string html;
  for (double index = 0; const std::string& tooltip : tooltips) {
    const double width = 1000 / static_cast<double>(tooltips.size());
    html += fmt::format(R"(<rect x="{:.1f}" width="{:.1f}" height="400">{}</rect>)",
                        width * index++, width, render_html_element("title", tooltip));
  }
  return html;
}

}  // namespace

std::string render_html_page(std::string_view title, std::string_view body,
                             const PageAssets& assets) {
  const bool has_script = !assets.script.empty();
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none';style-src 'unsafe-inline'{4}">
<title>{0}</title>
<style>{1}{3}</style>
</head>
<body>
<h1>{0}</h1>
{2}{5}
</body>
</html>
)",
                     escape_html(title), kPageStyle, body, assets.style,
                     has_script ? ";script-src 'unsafe-inline'" : "",
                     has_script ? fmt::format("<script>{}</script>", assets.script) : "");
}

std::string render_html_element(std::string_view tag, std::string_view text,
                                std::string_view css_class) {
  const std::string attribute =
      css_class.empty() ? "" : fmt::format(R"( class="{}")", escape_html(css_class));
  return fmt::format("<{0}{1}>{2}</{0}>", tag, attribute, escape_html(text));
}

std::string render_html_table(const Table& table) {
  std::string html = R"(<div class="scroll"><table><thead><tr>)";
  for (const auto& column : table.columns) {
    html += render_html_element("th", column.title, column.numeric ? "n" : "");
  }
  html += "</tr></thead><tbody>\n";
  for (const auto& row : table.rows) {
    html += "<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      html += render_html_element("td", row[i], table.columns.at(i).numeric ? "n" : "");
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table></div>\n";
}

std::string render_html_fields(const std::vector<LabeledValue>& facts) {
  std::string html = "<dl>\n";
  for (const auto& [label, value] : facts) {
    html += render_html_element("dt", label) + render_html_element("dd", value) + "\n";
  }
  return html + "</dl>\n";
}

std::string render_html_panel(Color color, std::string_view body) {
  return fmt::format("<div class=\"panel\" {}>{}</div>\n", format_color_style(color), body);
}

std::string render_html_plot(const Plot& plot) {
  std::string grid;
  const std::size_t steps = std::max<std::size_t>(plot.y_labels.size(), 2) - 1;
  for (std::size_t i = 0; i <= steps; ++i) grid += fmt::format("M0 {}H1000", 400 * i / steps);
  for (const Plot::AxisTick& tick : plot.x_ticks)
    grid += fmt::format("M{:.1f} 0V408", 1000 * tick.x);
  std::string paths;
  std::string legend;
  for (const Plot::PlotSeries& series : plot.series) {
    paths += render_svg_path(series) + "\n";
    legend += fmt::format(R"(<span><i class="{}" {}></i>{}</span>)", get_shape_class(series.shape),
                          format_color_style(series.color), escape_html(series.label));
  }
  return fmt::format(R"(<figure>{}
<svg viewBox="0 0 1000 400" preserveAspectRatio="none" role="img" aria-label="{}">
<path class="grid" d="{}"/>
{}</svg>{}{}
<figcaption class="legend">{}</figcaption></figure>
)",
                     render_axis_labels("ys", plot.y_labels), escape_html(plot.description), grid,
                     paths + render_tooltips(plot.tooltips),
                     plot.x_ticks.empty() ? render_axis_labels("xs", plot.x_labels)
                                          : render_axis_ticks(plot.x_ticks),
                     render_intervals(plot.intervals), legend);
}

Bytes round_axis_maximum(Bytes largest) {
  for (Bytes unit = 1_KiB; unit <= 1024_TiB; unit = unit * 1024) {
    for (const int quarter :
         {1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30, 40, 50, 64, 80, 100, 128, 160, 200, 256, 512}) {
      if (unit * quarter * 4 >= largest) return unit * quarter * 4;
    }
  }
  return largest;
}

}  // namespace pbsmem

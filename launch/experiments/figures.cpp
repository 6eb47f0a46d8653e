#include "launch/experiments/figures.h"

#include <fmt/core.h>

#include <array>

#include "launch/experiments/html.h"

namespace tutti {

std::string colour_of(size_t run) {
  constexpr std::array kColours{"#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"};
  return run < kColours.size() ? kColours.at(run) : fmt::format("hsl({} 55% 50%)", run * 137 % 360);
}

std::string swatch(std::string_view colour) {
  return fmt::format(R"(<span class="swatch" style="background:{}"></span>)", colour);
}

std::string figure(std::string_view caption, std::string_view content) {
  return fmt::format("<figure><figcaption>{}</figcaption>{}</figure>\n", caption, content);
}

std::string note(std::string_view text) {
  return fmt::format(R"( <span class="note">{}</span>)", escaped_html(text));
}

Series series_of_run(const std::vector<RunView>& runs, size_t run) {
  return {.name = runs[run].name, .colour = colour_of(run), .id = fmt::format("run{}", run)};
}

std::string chart_figure(std::string_view caption, std::string_view chart,
                         const std::vector<Series>& series) {
  std::string legend;
  for (const Series& each : series)
    legend += fmt::format(R"(<li data-id="{}">{}{}</li>)", each.id, swatch(each.colour),
                          escaped_html(each.name));
  return figure(escaped_html(caption),
                fmt::format(R"(<div class="chart">{}<div class="legend"><ul>{}</ul></div></div>)",
                            chart, legend));
}

}  // namespace tutti

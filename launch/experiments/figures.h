#pragma once

// The parts that all sections of the report's page are made of.

#include "launch/experiments/chart.h"
#include "launch/experiments/run_view.h"

namespace tutti {

/// Okabe and Ito's colours, which the colour-blind can tell apart, and then any others.
std::string colour_of(size_t run);
std::string swatch(std::string_view colour);
/// Takes text.
std::string note(std::string_view text);
/// Takes HTML.
std::string figure(std::string_view caption, std::string_view content);
/// One without points.
Series series_of_run(const std::vector<RunView>& runs, size_t run);
/// A figure of a chart, with the legend of its series beside it. The caption is text.
std::string chart_figure(std::string_view caption, std::string_view chart,
                         const std::vector<Series>& series);

}  // namespace tutti

#pragma once

// Draws the charts of `tutti report`'s HTML page.

#include <string>
#include <vector>

namespace tutti {

struct Series {
  std::string name;
  std::string colour;                             ///< In CSS.
  std::vector<std::pair<double, double>> points;  ///< By rising x. A NaN is a gap in the line.
  std::string id;  ///< What the page highlights together, in all charts.
};

// Each gives an `svg` element.

/// Training curves, which the page can smooth. The vertical axis is logarithmic where the values
/// span orders of magnitude.
std::string line_chart(std::vector<Series> series, std::string_view across);
/// Curves of rates from 0 to 1.
std::string rate_chart(const std::vector<Series>& series, std::string_view across,
                       std::string_view up);
/// Dots. With `categories`, x is a place among them.
std::string scatter_chart(const std::vector<Series>& series,
                          const std::vector<std::string>& categories, std::string_view across,
                          std::string_view up);

}  // namespace tutti

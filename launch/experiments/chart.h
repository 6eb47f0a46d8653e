#pragma once

// Draws the training curves of `tutti report`'s HTML page.

#include <string>
#include <vector>

namespace tutti {

struct Series {
  std::string name;
  std::string colour;                             ///< In CSS.
  std::vector<std::pair<double, double>> points;  ///< By rising x. A NaN is a gap in the line.
};

/// An `svg` element. The vertical axis is logarithmic where the values span orders of magnitude.
std::string line_chart(const std::vector<Series>& series);

}  // namespace tutti

#include "launch/experiments/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "launch/experiments/html.h"

namespace tutti {
namespace {

using Points = std::vector<std::pair<double, double>>;

constexpr double kWidth = 420;
constexpr double kHeight = 230;
constexpr double kLeft = 60;
constexpr double kRight = kWidth - 16;
constexpr double kTop = 8;
constexpr double kBottom = kHeight - 22;

/// From values to places.
class Axis {
 public:
  Axis(double from, double to) : from_(from), to_(to) {}

  void include(double value) {
    if (!std::isfinite(value)) return;
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }

  void settle(bool may_be_logarithmic) {
    if (least_ > most_) least_ = most_ = 0;
    is_logarithmic_ = may_be_logarithmic && least_ > 0 && most_ > 100 * least_;
    if (most_ - least_ > 1e-9 * std::abs(most_)) return;
    const double margin = most_ == 0 ? 1 : std::abs(most_) / 2;
    least_ -= margin;
    most_ += margin;
  }

  double place(double value) const {
    return std::lerp(from_, to_, (warp(value) - warp(least_)) / (warp(most_) - warp(least_)));
  }

  /// A few round values.
  std::vector<double> ticks() const {
    const double rough = (warp(most_) - warp(least_)) / 5;
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double round = power * (rough > 5 * power   ? 10
                                  : rough > 2 * power ? 5
                                  : rough > power     ? 2
                                                      : 1);
    const double step = is_logarithmic_ ? std::ceil(round) : round;
    std::vector<double> values;
    for (int i = 0; i <= 5; ++i) {
      const double tick = (std::ceil(warp(least_) / step) + i) * step;
      if (tick <= warp(most_) + (1e-9 * step))
        values.push_back(is_logarithmic_ ? std::pow(10, tick) : tick + 0.0);
    }
    return values;
  }

 private:
  double warp(double value) const { return is_logarithmic_ ? std::log10(value) : value; }

  double from_;
  double to_;
  double least_ = HUGE_VAL;
  double most_ = -HUGE_VAL;
  bool is_logarithmic_ = false;
};

std::string tick_label(double value) {
  for (const auto& [unit, letter] : {std::pair(1e12, 'T'), {1e9, 'G'}, {1e6, 'M'}, {1e3, 'k'}}) {
    if (std::abs(value) >= unit && std::abs(value) < 1e15)
      return fmt::format("{:.4g}{}", value / unit, letter);
  }
  return fmt::format("{:.4g}", value);
}

/// Means of neighbours, so that the page stays small however long the run.
Points thinned(const Points& points) {
  constexpr size_t kMostPoints = 400;
  const size_t group = (points.size() + kMostPoints - 1) / kMostPoints;
  Points means;
  for (size_t first = 0; first < points.size(); first += group) {
    const size_t count = std::min(group, points.size() - first);
    auto& [x, y] = means.emplace_back();
    for (size_t i = first; i < first + count; ++i) {
      x += points[i].first / static_cast<double>(count);
      y += points[i].second / static_cast<double>(count);
    }
  }
  return means;
}

std::string line_of(const Series& series, const Points& points, const Axis& across,
                    const Axis& up) {
  constexpr size_t kMostDots = 30;
  const std::string name = escaped_html(series.name);
  std::string path;
  std::string dots;
  char move = 'M';
  for (const auto& [x, y] : points) {
    if (!std::isfinite(y)) {
      move = 'M';
      continue;
    }
    path += fmt::format("{}{:.1f} {:.1f}", std::exchange(move, 'L'), across.place(x), up.place(y));
    if (points.size() > kMostDots) continue;
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"><title>{}: {:.5g} at {:.6g}</title></circle>)",
        across.place(x), up.place(y), name, y, x);
  }
  return fmt::format(R"(<g class="line" color="{}"><path d="{}"><title>{}</title></path>{}</g>)",
                     series.colour, path, name, dots);
}

}  // namespace

std::string line_chart(const std::vector<Series>& series) {
  Axis across(kLeft, kRight);
  Axis up(kBottom, kTop);
  std::vector<Points> lines;
  across.include(0);
  for (const Series& each : series) {
    for (const auto& [x, y] : lines.emplace_back(thinned(each.points))) {
      across.include(x);
      up.include(y);
    }
  }
  across.settle(false);
  up.settle(true);

  std::string svg = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img">)", kWidth, kHeight);
  for (const double tick : up.ticks()) {
    svg += fmt::format(
        R"(<path class="rule" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
        kLeft, up.place(tick), kRight, kLeft - 6, tick_label(tick));
  }
  for (const double tick : across.ticks()) {
    svg += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)",
                       across.place(tick), kHeight - 5, tick_label(tick));
  }
  for (size_t i = 0; i < series.size(); ++i) svg += line_of(series[i], lines[i], across, up);
  return svg + "</svg>";
}

}  // namespace tutti

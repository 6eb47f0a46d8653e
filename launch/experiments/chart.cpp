#include "launch/experiments/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "launch/experiments/html.h"

namespace tutti {
namespace {

using Points = std::vector<std::pair<double, double>>;

constexpr double kWidth = 520;
constexpr double kHeight = 310;
constexpr double kLeft = 68;
constexpr double kRight = kWidth - 18;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 42;

/// From values to places.
class Axis {
 public:
  Axis(double from, double to) : from_(from), to_(to) {}

  void include(double value) {
    if (!std::isfinite(value)) return;
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }

  /// It is logarithmic if the greatest value is over `log_ratio` times the least.
  void settle(double log_ratio = HUGE_VAL) {
    if (least_ > most_) least_ = most_ = 0;
    is_logarithmic_ = least_ > 0 && most_ > log_ratio * least_;
    if (most_ - least_ > 1e-9 * std::abs(most_)) return;
    const double margin = most_ == 0 ? 1 : std::abs(most_) / 2;
    least_ -= margin;
    most_ += margin;
  }

  /// Leaves room for a dot at each end.
  void add_margins() {
    const double margin = (to_ - from_) / 25;
    from_ += margin;
    to_ -= margin;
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

std::string line_of(const Series& series, const Axis& across, const Axis& up, size_t most_dots) {
  const Points& points = series.points;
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
    if (points.size() > most_dots) continue;
    dots += fmt::format(
        R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"><title>{}: {:.5g} at {:.6g}</title></circle>)",
        across.place(x), up.place(y), points.size() == 1 ? 5 : 2.5, name, y, x);
  }
  return fmt::format(
      R"(<g class="line" data-id="{}" color="{}"><path d="{}"><title>{}</title></path>{}</g>)",
      series.id, series.colour, path, name, dots);
}

struct Plot {
  std::string svg(const std::vector<Series>& series, std::string_view kind,
                  size_t most_dots) const {
    std::string text =
        fmt::format(R"(<svg class="{}" viewBox="0 0 {} {}" role="img">)", kind, kWidth, kHeight);
    for (const double tick : up.ticks()) {
      text += fmt::format(
          R"(<path class="rule" d="M{0} {1:.1f}H{2}"/><text x="{3}" y="{1:.1f}" dy="4" text-anchor="end">{4}</text>)",
          kLeft, up.place(tick), kRight, kLeft - 6, tick_label(tick));
    }
    const auto label = [&](double x, double y, std::string_view words) {
      text += fmt::format(R"(<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>)", x, y,
                          escaped_html(words));
    };
    for (size_t i = 0; i < categories.size(); ++i)
      label(across.place(static_cast<double>(i)), kBottom + 18, categories[i]);
    for (const double tick : categories.empty() ? across.ticks() : std::vector<double>())
      label(across.place(tick), kBottom + 18, tick_label(tick));
    label((kLeft + kRight) / 2, kHeight - 4, across_name);
    text += fmt::format(
        R"svg(<text transform="translate(12 {}) rotate(-90)" text-anchor="middle">{}</text>)svg",
        (kTop + kBottom) / 2, escaped_html(up_name));
    for (const Series& each : series) text += line_of(each, across, up, most_dots);
    return text + "</svg>";
  }

  void include(const std::vector<Series>& series) {
    for (const Series& each : series) {
      for (const auto& [x, y] : each.points) {
        across.include(x);
        up.include(y);
      }
    }
  }

  std::string_view across_name;
  std::string_view up_name;
  std::vector<std::string> categories;
  Axis across{kLeft, kRight};
  Axis up{kBottom, kTop};
};

}  // namespace

std::string line_chart(std::vector<Series> series, std::string_view across) {
  for (Series& each : series) each.points = thinned(each.points);
  Plot plot{across};
  plot.include(series);
  plot.across.include(0);
  plot.across.settle();
  plot.up.settle(100);
  return plot.svg(series, "curve", series.size() > 10 ? 1 : 30);
}

std::string rate_chart(const std::vector<Series>& series, std::string_view across,
                       std::string_view up) {
  Plot plot{across, up};
  plot.include({{.points = {{0, 0}, {1, 1}}}});
  return plot.svg(series, "rates", 0);
}

std::string scatter_chart(const std::vector<Series>& series,
                          const std::vector<std::string>& categories, std::string_view across,
                          std::string_view up) {
  Plot plot{across, up, categories};
  plot.include(series);
  if (!categories.empty()) {
    plot.across.include(-0.5);
    plot.across.include(static_cast<double>(categories.size()) - 0.5);
  }
  plot.across.settle(30);
  plot.up.settle(100);
  plot.across.add_margins();
  plot.up.add_margins();
  return plot.svg(series, "dots", 1);
}

}  // namespace tutti

#include "launch/experiments/evaluation_figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "io/data/dataset/words.h"
#include "launch/experiments/figures.h"
#include "launch/experiments/folds.h"
#include "launch/experiments/html.h"

namespace tutti {
namespace {

class CurvePair {
 public:
  void add(const Series& series, const ClassFigures& figures) {
    if (figures.curve.empty()) return;
    roc_.push_back(series);
    precision_.push_back(series);
    roc_.back().points.emplace_back(0, 0);
    double last_recall = 0;
    for (const auto& [false_positive_rate, recall, precision] : figures.curve) {
      roc_.back().points.emplace_back(false_positive_rate, recall);
      // In steps, as average precision sums it.
      precision_.back().points.emplace_back(std::exchange(last_recall, recall), precision);
      precision_.back().points.emplace_back(recall, precision);
    }
  }

  std::string html(const std::string& subject) const {
    if (roc_.empty()) return {};
    return chart_figure("ROC: " + subject, rate_chart(roc_, "false positive rate", "recall"),
                        roc_) +
           chart_figure("precision and recall: " + subject,
                        rate_chart(precision_, "recall", "precision"), precision_);
  }

 private:
  std::vector<Series> roc_;
  std::vector<Series> precision_;
};

std::string setting_figure(const std::vector<RunView>& runs, const std::string& key,
                           const std::string& metric) {
  constexpr size_t kMostCategories = 8;
  std::set<std::string> values;
  for (const RunView& run : runs) values.insert(run.setting(key));
  const bool are_numbers = std::ranges::all_of(
      values, [](const std::string& value) { return parse_number(value).has_value(); });
  if (!are_numbers && values.size() > kMostCategories) return {};
  std::vector<std::string> categories;
  for (const std::string& value : are_numbers ? std::set<std::string>() : values) {
    const std::string shown = excerpt(value);
    categories.push_back(shown.substr(1, shown.size() - 2));
  }
  std::vector<Series> dots;
  for (size_t i = 0; i < runs.size(); ++i) {
    const std::optional<double> score = runs[i].score(metric);
    if (!score) continue;
    const std::string value = runs[i].setting(key);
    const auto place = static_cast<double>(std::distance(values.begin(), values.find(value)));
    dots.emplace_back(series_of_run(runs, i)).points = {
        {are_numbers ? parse_number(value).value_or(0) : place, *score}};
  }
  return dots.size() < 2 ? ""
                         : chart_figure(key, scatter_chart(dots, categories, key, metric), dots);
}

}  // namespace

std::string ranking_curves(const std::vector<RunView>& runs) {
  constexpr size_t kMostRunsByClass = 3;
  std::map<std::string, CurvePair> by_class;
  std::string html;
  size_t shown = 0;
  for (size_t run = 0; run < runs.size(); ++run) {
    const std::vector<ClassFigures>& classes = runs[run].history.classes;
    if (classes.size() == 2 && !runs[run].history.confusion.value_or(Confusion()).counts.empty()) {
      const ClassFigures& rarer = classes[classes[0].count * 3 < classes[1].count * 2 ? 0 : 1];
      by_class[rarer.name].add(series_of_run(runs, run), rarer);
    } else if (!classes.empty() && shown++ < kMostRunsByClass) {
      CurvePair own;
      for (size_t i = 0; i < classes.size(); ++i)
        own.add({.name = classes[i].name, .colour = colour_of(i), .id = fmt::format("class{}", i)},
                classes[i]);
      html += own.html(runs[run].name);
    }
  }
  for (const auto& [name, curves] : by_class) html += curves.html("class " + name);
  return html;
}

std::string class_table(const RunView& run) {
  if (run.history.classes.empty()) return {};
  std::string html =
      R"(<table class="list"><thead><tr><th>class</th><th class="number">count</th>)";
  const auto metrics = {"precision", "recall", "f1", "auroc", "average_precision"};
  for (const char* metric : metrics) html += fmt::format(R"(<th class="number">{}</th>)", metric);
  html += "</tr></thead><tbody>";
  for (const ClassFigures& own : run.history.classes) {
    html += fmt::format(R"(<tr><td>{}</td><td class="number">{}</td>)", escaped_html(own.name),
                        own.count);
    for (const char* metric : metrics)
      html += fmt::format(
          R"(<td class="number">{}</td>)",
          own.metrics.contains(metric) ? fmt::format("{:.3f}", own.metrics.at(metric)) : "");
    html += "</tr>\n";
  }
  return html + "</tbody></table>";
}

std::string setting_figures(const std::vector<RunView>& runs) {
  if (runs.size() < 3) return {};
  const std::string metric =
      runs[0].ranked_by.empty() ? runs[0].setting("eval.monitor") : runs[0].ranked_by;
  std::string html;
  for (const std::string& key : differing_keys(runs)) html += setting_figure(runs, key, metric);
  return html;
}

std::string fold_table(const std::vector<RunView>& runs) {
  const std::vector<CrossValidation> all = cross_validations(runs);
  if (all.empty()) return {};
  std::string html =
      R"(<table class="list"><thead><tr><th>settings</th><th class="number">folds</th>)";
  for (const auto& [metric, summary] : all[0].metrics)
    html += fmt::format(R"(<th class="number">{}</th>)", escaped_html(metric));
  html += "</tr></thead><tbody>";
  for (const CrossValidation& one : all) {
    html += fmt::format(R"(<tr><td class="setting">{}</td><td class="number">{} of {}</td>)",
                        escaped_html(one.settings), one.folds, one.planned_folds);
    for (const auto& [metric, first] : all[0].metrics) {
      const auto own = one.metrics.find(metric);
      html += fmt::format(
          R"(<td class="number">{}</td>)",
          own == one.metrics.end()
              ? ""
              : fmt::format("{:.4g} ± {:.2g}", own->second.mean, own->second.deviation));
    }
    html += "</tr>\n";
  }
  return html + "</tbody></table>";
}

}  // namespace tutti

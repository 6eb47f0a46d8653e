#include "launch/experiments/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/archive/iterators/base64_from_binary.hpp>
#include <boost/archive/iterators/transform_width.hpp>
#include <cmath>
#include <numeric>
#include <set>

#include "core/base/version.h"
#include "launch/cluster/membership_log.h"
#include "launch/experiments/chart.h"
#include "launch/experiments/comparison.h"
#include "launch/experiments/evaluation_figures.h"
#include "launch/experiments/figures.h"
#include "launch/experiments/html.h"
#include "launch/process/console.h"

namespace tutti {
namespace {

/// An error may quote a sample, and the page is passed on.
std::string without_quotations(std::string message) {
  const size_t first = message.find(" '");
  const size_t last = message.rfind('\'');
  if (first != std::string::npos && last > first + 1)
    message.replace(first + 2, last - first - 2, "...");
  return message;
}

namespace fs = std::filesystem;
using Runs = std::vector<RunView>;

/// Its slots are fmt's named arguments.
constexpr std::string_view kPage =
#include "launch/experiments/page.html.inc"
    ;
constexpr std::string_view kStyle =
#include "launch/experiments/page.css.inc"
    ;
constexpr std::string_view kScript =
#include "launch/experiments/page.js.inc"
    ;

/// A figure for each run that has something to show. `show` gives a remark and the content. Of many
/// runs, all but the first few are folded away.
template <typename Show>
std::string figures_by_run(const Runs& runs, const Show& show) {
  constexpr size_t kMostOpen = 4;
  std::array<std::string, 2> figures;
  size_t count = 0;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto [remark, content] = show(runs[i]);
    if (!content.empty())
      figures[count++ < kMostOpen ? 0 : 1] +=
          figure(swatch(colour_of(i)) + escaped_html(runs[i].name) + note(remark), content);
  }
  if (count <= kMostOpen + 2) return figures[0] + figures[1];
  return fmt::format(
      R"({}<details class="more"><summary>{} more runs</summary><div>{}</div></details>)",
      figures[0], count - kMostOpen, figures[1]);
}
using Shown = std::pair<std::string, std::string>;

/// A key as HTML that may wrap between its words.
std::string breakable(std::string_view key) {
  std::string html;
  for (const char letter : escaped_html(key))
    html += letter + std::string(letter == '.' || letter == '/' || letter == '_' ? "<wbr>" : "");
  return html;
}

std::string comparison_table(const Runs& runs) {
  const Comparison comparison(runs);
  const auto cell = [&](std::string_view tag, size_t column, const std::string& html) {
    const char* kind = column >= comparison.first_setting ? "setting" : column >= 2 ? "number" : "";
    return fmt::format(R"(<{0} class="{1}">{2}</{0}>)", tag, kind, html);
  };
  // The settings come right after the run's name, since they are what tells the runs apart.
  std::vector<size_t> columns(comparison.headings.size());
  std::iota(columns.begin(), columns.end(), 0);
  std::rotate(columns.begin() + 1,
              columns.begin() + static_cast<ptrdiff_t>(comparison.first_setting), columns.end());
  std::string html = R"(<div class="scroll"><table class="list" id="runs"><thead><tr>)";
  for (const size_t column : columns)
    html += cell("th", column, breakable(comparison.headings[column]));
  html += "</tr></thead><tbody>";
  for (size_t run = 0; run < runs.size(); ++run) {
    html += fmt::format(R"(<tr data-id="{}">)", series_of_run(runs, run).id);
    for (const size_t column : columns)
      html += cell("td", column,
                   (column == 0 ? swatch(colour_of(run)) : "") +
                       escaped_html(comparison.rows[run][column].text));
    html += "</tr>\n";
  }
  html += "</tbody></table></div>\n";
  for (const RunView& run : runs) {
    if (run.state == "failed")
      html += fmt::format("<p>{} failed:{}</p>\n", escaped_html(run.name),
                          note(without_quotations(run.message)));
  }
  return html;
}

std::string curve_figure(const Runs& runs, const std::string& curve, std::string_view caption) {
  std::vector<Series> by_step;
  std::vector<Series> by_time;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto found = runs[i].history.curves.find(curve);
    if (found == runs[i].history.curves.end()) continue;
    by_step.push_back(series_of_run(runs, i));
    by_time.push_back(by_step.back());
    for (const auto& [step, seconds, value] : found->second) {
      by_step.back().points.emplace_back(step, value);
      by_time.back().points.emplace_back(seconds, value);
    }
  }
  if (by_step.empty()) return {};
  return chart_figure(caption,
                      fmt::format(R"(<div class="steps">{}</div><div class="seconds">{}</div>)",
                                  line_chart(by_step, "step"), line_chart(by_time, "seconds")),
                      by_step);
}

std::string curves(const Runs& runs) {
  std::set<std::string> measures;
  for (const RunView& run : runs) {
    for (const auto& [curve, points] : run.history.curves) {
      if (is_measure(curve)) measures.insert(curve);
    }
  }
  std::string figures;
  for (const std::string& curve : measures) figures += curve_figure(runs, curve, curve);
  figures += curve_figure(runs, "train/lr", "learning rate");
  figures += curve_figure(runs, "train/gradient_norm", "gradient norm");
  figures += curve_figure(runs, "train/samples_per_second", "samples a second, so far");
  if (std::ranges::any_of(runs,
                          [](const RunView& run) { return run.value("train/bytes_sent") > 0; }))
    figures += curve_figure(runs, "train/bytes_sent", "traffic: bytes that a rank has sent");
  return figures;
}

double total_of(const RankTime& time) {
  return time.compute_seconds + time.data_seconds + time.network_seconds;
}

std::string times(const Runs& runs) {
  double longest = 1e-9;
  for (const RunView& run : runs) {
    for (const RankTime& time : run.history.times) longest = std::max(longest, total_of(time));
  }
  const auto bar = [&](std::string_view part, double seconds) {
    return fmt::format(
        R"html(<span style="width:{0:.1f}%;background:var(--{1})" title="{1}: {2:.3g} ms"></span>)html",
        99 * std::max(seconds, 0.0) / longest, part, seconds * 1e3);
  };
  const auto show = [&](const RunView& run) -> Shown {
    std::string rows;
    for (size_t rank = 0; const RankTime& time : run.history.times) {
      rows += fmt::format(
          R"(<tr><td>rank {}{}</td><td>{:.3g} ms</td><td class="bar">{}{}{}</td></tr>)", rank++,
          note(time.host), total_of(time) * 1e3, bar("compute", time.compute_seconds),
          bar("data", time.data_seconds), bar("network", time.network_seconds));
    }
    if (rows.empty()) return {};
    const double sent =
        run.value("train/bytes_sent").value_or(0) / run.value("train/step").value_or(1);
    return {fmt::format("sends {} a rank and step", format_bytes(std::llround(sent))),
            R"(<table class="bars">)" + rows + "</table>"};
  };
  return figures_by_run(runs, show);
}

Shown group_changes(const RunView& run) {
  const std::vector<MembershipEvent>& events = run.history.membership;
  std::string rows;
  for (const MembershipEvent& event : events) {
    if (!event.is_of_group()) continue;
    rows += fmt::format(
        R"(<tr><td class="number">{:.1f} s</td><td class="number">{}</td><td>group {}{}</td><td>{}{}</td></tr>)",
        event.seconds, event.step, event.group, note(event.host), escaped_html(event.event),
        note(event.reason));
  }
  if (rows.empty()) return {};
  return {
      describe_membership(events, useful_share(events, run.state == "running")),
      R"(<div class="scroll" style="max-height:20em"><table class="list"><thead><tr><th class="number">after</th><th class="number">step</th><th>who</th><th>what</th></tr></thead><tbody>)" +
          rows + "</tbody></table></div>"};
}

Shown confusion_matrix(const RunView& run) {
  if (!run.history.confusion) return {};
  const auto& [step, classes, counts] = *run.history.confusion;
  std::string html = R"(<div class="scroll"><table class="matrix"><thead><tr><td></td>)";
  for (const std::string& name : classes) html += fmt::format("<th>{}</th>", escaped_html(name));
  html += "</tr></thead>";
  for (size_t right = 0; right < classes.size(); ++right) {
    const double total = std::reduce(counts[right].begin(), counts[right].end(), 0.0);
    html += fmt::format("\n<tr><th>{}</th>", escaped_html(classes[right]));
    for (size_t predicted = 0; predicted < classes.size(); ++predicted) {
      const int64_t count = counts[right][predicted];
      // The square root lets rare mistakes show.
      html += count <= 0 ? "<td></td>"
                         : fmt::format(R"html(<td style="background:rgb({} / {:.2f})">{}</td>)html",
                                       right == predicted ? "76 160 210" : "230 100 80",
                                       0.8 * std::sqrt(static_cast<double>(count) / total), count);
    }
    html += "</tr>";
  }
  return {fmt::format("at step {}", step), html + "</table></div>"};
}

std::string base64(std::string_view bytes) {
  namespace iterators = boost::archive::iterators;
  using Encoder = iterators::base64_from_binary<iterators::transform_width<const char*, 6, 8>>;
  const char* first = bytes.data();
  return std::string(Encoder(first), Encoder(first + bytes.size())) +
         std::string((3 - (bytes.size() % 3)) % 3, '=');
}

/// The latest that the model made, or else the inputs, if `log.inputs` asks for them.
Shown sample(const RunView& run) {
  constexpr size_t kMostBytes = size_t{4} << 20;
  const auto order = [](const fs::path& file) {
    return std::pair(file.stem().native().size(), file);
  };
  fs::path latest;
  std::error_code none;
  for (const fs::path& file : fs::directory_iterator(run.folder.samples(), none)) {
    const bool is_sample = file.extension() == ".png" || file.extension() == ".txt";
    if (is_sample && order(file) > order(latest)) latest = file;
  }
  if (latest.empty() || fs::file_size(latest, none) > kMostBytes) return {};
  const std::string content = read_file(latest, kMostBytes);
  const std::string stem = latest.stem();
  const int64_t step = std::strtoll(stem.substr(stem.find('-') + 1).c_str(), nullptr, 10);
  const auto inputs = run.settings.find("log.inputs");
  if (step == 0 && (inputs == run.settings.end() || inputs->second != "true")) return {};
  return {
      step == 0 ? "inputs" : fmt::format("at step {}", step),
      latest.extension() == ".png"
          ? fmt::format(R"(<img alt="samples" src="data:image/png;base64,{}">)", base64(content))
          : fmt::format("<pre>{}</pre>", escaped_html(content))};
}

Shown details(const RunView& run) {
  const auto folded = [](std::string_view title,
                         const std::map<std::string, std::string>& entries) {
    std::string lines;
    for (const auto& [key, value] : entries) lines += fmt::format("{}: {}\n", key, value);
    return fmt::format("<details><summary>{}</summary><pre>{}</pre></details>", title,
                       escaped_html(lines));
  };
  std::string html = folded("all settings", run.settings);
  if (!run.history.environment) return {"", html};
  const Environment& environment = *run.history.environment;
  const std::set hosts(environment.hosts.begin(), environment.hosts.end());
  const std::set devices(environment.devices.begin(), environment.devices.end());
  const std::string place = fmt::format("tutti {} on {} ({})", environment.version,
                                        fmt::join(hosts, ", "), fmt::join(devices, "; "));
  return {environment.started,
          escaped_html(place) + html + folded("libraries", environment.libraries)};
}

}  // namespace

std::string report_page(const Runs& runs) {
  const std::string title =
      runs.size() == 1 ? escaped_html(runs[0].name) : fmt::format("{} runs", runs.size());
  return fmt::format(
      fmt::runtime(kPage), fmt::arg("style", kStyle), fmt::arg("title", title),
      fmt::arg("version", version()), fmt::arg("comparison", comparison_table(runs)),
      fmt::arg("script", kScript), fmt::arg("folds", fold_table(runs)),
      fmt::arg("settings", setting_figures(runs)), fmt::arg("rankings", ranking_curves(runs)),
      fmt::arg(
          "classes",
          figures_by_run(runs, [](const RunView& run) { return Shown("", class_table(run)); })),
      fmt::arg("curves", curves(runs)), fmt::arg("times", times(runs)),
      fmt::arg("groups", figures_by_run(runs, group_changes)),
      fmt::arg("confusion", figures_by_run(runs, confusion_matrix)),
      fmt::arg("samples", figures_by_run(runs, sample)),
      fmt::arg("details", figures_by_run(runs, details)));
}

}  // namespace tutti

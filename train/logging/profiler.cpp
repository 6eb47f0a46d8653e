#include "train/logging/profiler.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>
#include "core/runtime/roofline.h"
#include "dist/agreement.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// A rank's events in Chrome's Trace Event Format, which Perfetto reads too. Spans that may overlap
/// are asynchronous events, which get a track for each name.
Json trace_events(const std::vector<Span>& spans, const Communicator& hosts) {
  Json events = Json::array();
  const auto add = [&](std::string_view phase, std::string_view name, const Json& rest) {
    events.push_back({{"ph", phase}, {"name", name}, {"pid", hosts.rank()}, {"tid", 0}});
    events.back().update(rest);
  };
  add("M", "process_name",
      {{"args", {{"name", fmt::format("rank {} ({})", hosts.rank(), hosts.host_name())}}}});
  for (const Span& span : spans) {
    const std::string name = span.path.empty() ? span.name : span.path + ": " + span.name;
    if (span.kind == Span::Kind::step || span.kind == Span::Kind::work) {
      const Json details{{"module", span.path},
                         {"operands", span.detail},
                         {"flops", span.flops},
                         {"bytes", span.bytes}};
      add("X", name, {{"ts", span.start * 1e6}, {"dur", span.seconds * 1e6}, {"args", details}});
      continue;
    }
    const Json id{{"local", std::to_string(events.size())}};
    const std::string_view category = span.kind == Span::Kind::flight ? "collective" : "loader";
    for (const auto& [phase, time] : {std::pair("b", span.start), {"e", span.start + span.seconds}})
      add(phase, name, {{"cat", category}, {"id2", id}, {"ts", time * 1e6}});
  }
  return events;
}

/// Drops the kernels that ran between the steps, such as those of an evaluation.
std::vector<Span> within_steps(std::vector<Span> spans) {
  std::map<double, double> start_by_end;
  for (const Span& span : spans) {
    if (span.kind == Span::Kind::step) start_by_end[span.start + span.seconds] = span.start;
  }
  std::erase_if(spans, [&](const Span& span) {
    const auto step = start_by_end.lower_bound(span.start);
    return span.kind == Span::Kind::work &&
           (step == start_by_end.end() || span.start < step->second);
  });
  return spans;
}

struct Total {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;
};

/// The training thread's time under each name that `name_of` gives, longest first.
std::vector<Total> totals_by(const std::vector<Span>& spans,
                             const std::function<std::string(const Span&)>& name_of) {
  std::map<std::string, Total> by_name;
  for (const Span& span : spans) {
    if (span.kind != Span::Kind::work) continue;
    Total& total = by_name[name_of(span)];
    total = {name_of(span), total.calls + 1, total.seconds + span.seconds,
             total.flops + static_cast<double>(span.flops),
             total.bytes + static_cast<double>(span.bytes)};
  }
  std::vector<Total> totals;
  for (auto& [name, total] : by_name) totals.push_back(std::move(total));
  std::ranges::sort(totals, std::greater{}, &Total::seconds);
  return totals;
}

std::string table(std::string_view heading, std::span<const Total> totals, double steps,
                  double seconds) {
  constexpr size_t kMostRows = 15;
  std::string text = fmt::format("{:>9} {:>6} {:>6} {:>8} {:>6}  {}", "ms/step", "share", "calls",
                                 "GFLOP/s", "GB/s", heading);
  double rest = seconds;
  for (const Total& total : totals.first(std::min(totals.size(), kMostRows))) {
    rest -= total.seconds;
    const auto rate = [&](double amount) {
      return amount > 0 ? fmt::format("{:.1f}", amount / total.seconds / 1e9) : "";
    };
    text += fmt::format("\n{:9.3f} {:5.1f}% {:6.0f} {:>8} {:>6}  {}", total.seconds / steps * 1e3,
                        100 * total.seconds / seconds, static_cast<double>(total.calls) / steps,
                        rate(total.flops), rate(total.bytes), total.name);
  }
  return text + fmt::format("\n{:9.3f} {:5.1f}% {:22}  (the rest of the step)", rest / steps * 1e3,
                            100 * rest / seconds, "");
}

std::string summary(const std::vector<Span>& spans, double steps, const Roofline& roofline) {
  double seconds = 0;
  for (const Span& span : spans) seconds += span.kind == Span::Kind::step ? span.seconds : 0;
  const auto op = [](const Span& span) { return span.name; };
  const auto kernel = [](const Span& span) {
    return fmt::format("{}{}{} {}", span.path, span.path.empty() ? "" : ": ", span.name,
                       span.detail);
  };
  return fmt::format(
      "rank 0 took {:.3f} ms a step; its roofline is {:.0f} GFLOP/s, and {:.1f} GB/s beyond the "
      "caches\n{}\n{}",
      seconds / steps * 1e3, roofline.flops_per_second / 1e9, roofline.bytes_per_second / 1e9,
      table("op", totals_by(spans, op), steps, seconds),
      table("kernel", totals_by(spans, kernel), steps, seconds));
}

}  // namespace

Profiler::Profiler(std::optional<ProfiledSteps> steps, RunFolder folder, Communicator& hosts,
                   Backend& backend, Reporter& reporter)
    : steps_(steps),
      folder_(std::move(folder)),
      hosts_(hosts),
      backend_(backend),
      reporter_(reporter) {}

Profiler::~Profiler() {
  if (profiled_steps_ > 0) stop_profile();
}

void Profiler::before_step(int64_t step) {
  if (!steps_) return;
  if (!std::exchange(has_begun_, true) && step > steps_->last)
    reporter_.warn(
        fmt::format("profile.steps: the run resumes at step {}, so nothing is profiled", step));
  if (step > steps_->last) finish();
  if (step < steps_->first || step > steps_->last) return;
  if (profiled_steps_++ == 0) {
    // The ranks' clocks differ, so each counts from the moment that they pass a barrier.
    backend_.stream().synchronize();
    barrier(hosts_);
    start_profile();
  }
  step_.emplace(Span::Kind::step, fmt::format("step {}", step));
}

void Profiler::pause() { step_.reset(); }

void Profiler::finish() {
  if (profiled_steps_ == 0) return;
  step_.reset();
  const auto steps = static_cast<double>(std::exchange(profiled_steps_, 0));
  const std::vector<Span> spans = within_steps(stop_profile());
  const std::vector<std::string> of_ranks =
      all_gather(hosts_, to_json_text(trace_events(spans, hosts_)));
  // All ranks measure at once, since in training they share the memory too.
  const Roofline roofline = measure_roofline(backend_);
  const std::filesystem::path file = folder_.profile();
  together(hosts_, [&] {
    if (hosts_.rank() > 0) return;
    Json events = Json::array();
    for (const std::string& text : of_ranks)
      std::ranges::move(Json::parse(text), std::back_inserter(events));
    write_file_atomically(file, to_json_text({{"traceEvents", std::move(events)}}));
  });
  reporter_.say(summary(spans, steps, roofline));
  reporter_.say(fmt::format("the trace of all ranks is {}", shown(file)));
}

}  // namespace tutti

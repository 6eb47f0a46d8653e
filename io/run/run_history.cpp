#include "io/run/run_history.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/base/error.h"

namespace tutti {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankTime, host, compute_seconds, data_seconds, network_seconds)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Confusion, step, classes, counts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ClassFigures, name, count, metrics, curve)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Environment, version, started, hosts, devices, threads,
                                   libraries)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MembershipEvent, event, step, group, host, ranks, reason,
                                   unix_time, seconds, lost_seconds)

namespace {

std::string line_of(const nlohmann::json& json) { return to_json_text(json); }

std::string content_of(const std::filesystem::path& file) {
  try {
    return read_file(file);
  } catch (const IoError&) {
    return {};
  }
}

/// Calls `read` with the text's value, unless that is malformed or not what `read` expects.
template <typename Read>
void if_valid(std::string_view text, const Read& read) {
  try {
    read(nlohmann::json::parse(text));
  } catch (const nlohmann::json::exception&) {
    return;
  }
}

template <typename Read>
void for_each_valid_line(const std::filesystem::path& file, const Read& read) {
  const std::string content = content_of(file);
  for (std::string_view rest = content; !rest.empty();) if_valid(take_line(rest), read);
}

}  // namespace

void write_divergence(const RunFolder& folder, const Divergence& divergence) {
  write_file_atomically(folder.divergence(), line_of({{"healthy_step", divergence.healthy_step},
                                                      {"best", divergence.best}}));
}

std::optional<Divergence> read_divergence(const RunFolder& folder) {
  std::optional<Divergence> divergence;
  if_valid(content_of(folder.divergence()), [&](const nlohmann::json& json) {
    divergence = {json.at("healthy_step").get<int64_t>(), json.value("best", "")};
  });
  return divergence;
}

std::optional<int64_t> read_exported_step(const RunFolder& folder) {
  std::optional<int64_t> step;
  if_valid(content_of(folder.summary()),
           [&](const nlohmann::json& json) { step = json.at("exported_step").get<int64_t>(); });
  return step;
}

void write_times(const RunFolder& folder, const std::vector<RankTime>& ranks) {
  write_file_atomically(folder.times(), line_of(ranks));
}

void write_confusion(const RunFolder& folder, const Confusion& confusion) {
  write_file_atomically(folder.confusion(), line_of(confusion));
}

void write_class_figures(const RunFolder& folder, const std::vector<ClassFigures>& classes) {
  write_file_atomically(folder.class_figures(), line_of(classes));
}

void write_environment(const RunFolder& folder, int64_t step, const Environment& environment) {
  nlohmann::json json = environment;
  json["step"] = step;
  write_file_atomically(folder.environment(),
                        (step > 0 ? content_of(folder.environment()) : "") + line_of(json));
}

std::string MembershipEvent::text() const {
  return fmt::format("group {} ({}, {} rank{}) {} at step {}{}{}", group, host, ranks,
                     ranks == 1 ? "" : "s", event, step, reason.empty() ? "" : ": ", reason);
}

void append_membership_event(const RunFolder& folder, const MembershipEvent& event) {
  File(folder.membership(), O_WRONLY | O_CREAT | O_APPEND).write(line_of(event));
}

std::vector<MembershipEvent> read_membership(const RunFolder& folder) {
  std::vector<MembershipEvent> events;
  for_each_valid_line(folder.membership(), [&](const nlohmann::json& line) {
    events.push_back(line.get<MembershipEvent>());
  });
  return events;
}

RunHistory::RunHistory(const RunFolder& folder)
    : exported_step(read_exported_step(folder)), membership(read_membership(folder)) {
  for_each_valid_line(folder.metrics(), [&](const nlohmann::json& line) {
    const std::string prefix = line.at("split").get<std::string>() + '/';
    const auto step = line.at("step").get<int64_t>();
    const auto seconds = line.at("seconds").get<double>();
    for (const auto& entry : line.items()) {
      const nlohmann::json& value = entry.value();
      if (value.is_number() || value.is_null())
        curves[prefix + entry.key()].push_back(
            {step, seconds, value.is_null() ? NAN : value.get<double>()});
    }
  });
  for_each_valid_line(folder.environment(),
                      [&](const nlohmann::json& line) { environment = line.get<Environment>(); });
  if_valid(content_of(folder.summary()), [&](const nlohmann::json& json) {
    best_step = json.at("best").at("step").get<int64_t>();
  });
  if_valid(content_of(folder.times()),
           [&](const nlohmann::json& json) { times = json.get<std::vector<RankTime>>(); });
  if_valid(content_of(folder.class_figures()),
           [&](const nlohmann::json& json) { classes = json.get<std::vector<ClassFigures>>(); });
  if_valid(content_of(folder.confusion()), [&](const nlohmann::json& json) {
    auto matrix = json.get<Confusion>();
    const auto fits = [&](const auto& row) { return row.size() == matrix.classes.size(); };
    if (fits(matrix.counts) && std::ranges::all_of(matrix.counts, fits))
      confusion = std::move(matrix);
  });
}

}  // namespace tutti

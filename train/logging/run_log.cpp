#include "train/logging/run_log.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

namespace tutti {

RunLog::RunLog(const LogConfig& config, RunFolder folder, std::optional<int64_t> resumed_step,
               const std::string& config_text)
    : folder_(std::move(folder)), metrics_(folder_.metrics(), resumed_step) {
  if (!config.writes_tensorboard) return;
  events_.emplace(folder_.tensorboard(), resumed_step);
  events_->add_text(resumed_step.value_or(0), "config", config_text);
}

void RunLog::write(int64_t step, std::string_view split, const Json& record) const {
  metrics_.write(step, record);
  if (!events_) return;
  for (const auto& entry : record.items()) {
    if (entry.value().is_number())
      events_->add_scalar(step, fmt::format("{}/{}", split, entry.key()),
                          entry.value().get<double>());
  }
}

void RunLog::write_sample(int64_t step, const Sample& sample) const {
  std::error_code shows_when_writing;
  std::filesystem::create_directory(folder_.samples(), shows_when_writing);
  remove_partial_files(folder_.samples());
  write_file_atomically(folder_.samples() / fmt::format("step-{:06}{}", step, sample.extension),
                        sample.content);
  if (!events_) return;
  if (sample.extension == ".png") {
    events_->add_image(step, step == 0 ? "inputs" : "samples", sample.content);
  } else {
    events_->add_text(step, "samples", sample.content);
  }
}

}  // namespace tutti

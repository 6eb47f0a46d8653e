// What `tutti check` says of the data.

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "core/backends/cpu/simd/threads.h"
#include "io/files/file.h"
#include "launch/commands/commands.h"
#include "train/job.h"
#include "train/logging/preview.h"

namespace tutti {
namespace {

struct Census {
  int64_t looked_at = 0;
  std::map<int64_t, int64_t> classes;
  std::map<int64_t, std::string> faults;
};

/// The field with each sample's class, if the job has one.
std::optional<size_t> label_field(const Job& job) {
  bool classifies = false;
  job.task->dry_run(0, job.sampler.batch_size(0), [&](const Assessment& batch) {
    classifies = batch.classification.has_value();
  });
  const Fields& fields = job.training.fields();
  const auto target = std::ranges::find(fields, Field::Role::target, &Field::role);
  if (!classifies || target == fields.end() || target->type != TensorType{DType::int64, {}})
    return std::nullopt;
  return target - fields.begin();
}

/// Goes through every `stride`-th of so many evenly spaced samples. Unless it `loads` them, it
/// reads only their labels.
Census count_every_nth(const Pipeline& data, std::optional<size_t> label, bool loads,
                       int64_t samples, int first, int stride) {
  Tensors fields;
  std::vector<std::byte*> out;
  for (const Field& field : data.fields())
    out.push_back(fields.emplace_back(Tensor::empty(field.type)).data());
  Pipeline::Scratch scratch = data.make_scratch();
  Census census;
  for (int64_t i = first; i < samples; i += stride) {
    const auto sample = static_cast<int64_t>(static_cast<__int128_t>(i) * data.size() / samples);
    try {
      if (loads) data.load_alone(sample, 0, out, scratch);
      if (!loads && label) data.dataset().read(sample, *label, out[*label]);
      if (label) ++census.classes[*reinterpret_cast<const int64_t*>(out[*label])];
    } catch (const BadSample& fault) {
      census.faults[sample] = fault.what();
    }
  }
  return census;
}

Census take_census(const Pipeline& data, std::optional<size_t> label, bool loads,
                   std::optional<int64_t> most) {
  Census whole{.looked_at = std::min(data.size(), most.value_or(data.size()))};
  if (!loads && !label) return whole;
  std::vector<std::future<Census>> shares;
  const int threads = thread_count();
  for (int i = 0; i < threads; ++i) {
    shares.push_back(std::async(std::launch::async, count_every_nth, std::cref(data), label, loads,
                                whole.looked_at, i, threads));
  }
  for (std::future<Census>& pending : shares) {
    Census share = pending.get();
    for (const auto& [number, count] : share.classes) whole.classes[number] += count;
    whole.faults.merge(share.faults);
  }
  return whole;
}

/// The commonest and the rarest, if there are many.
void add_balance(std::string& text, std::map<int64_t, int64_t> classes,
                 const std::vector<std::string>& names) {
  constexpr int64_t kAtEachEnd = 10;
  for (int64_t number = 0; number < std::ssize(names); ++number) classes.try_emplace(number, 0);
  std::vector<std::pair<int64_t, int64_t>> rows(classes.begin(), classes.end());
  const int64_t hidden = std::ssize(rows) - (2 * kAtEachEnd);
  if (hidden > 1)
    std::ranges::stable_sort(rows, std::greater(), [](auto row) { return row.second; });
  int64_t total = 0;
  for (const auto& [number, count] : rows) total += count;
  for (int64_t i = 0; i < std::ssize(rows) && total > 0; ++i) {
    if (hidden > 1 && i == kAtEachEnd) {
      text += fmt::format("    ... and {} classes between\n", hidden);
      i += hidden;
    }
    const auto [number, count] = rows[i];
    const bool is_named = number >= 0 && number < std::ssize(names);
    text += fmt::format("    {:>9} {:>5.1f}%  class {}{}\n", count,
                        100.0 * static_cast<double>(count) / static_cast<double>(total), number,
                        is_named ? ", " + names[number] : "");
  }
}

}  // namespace

DataReport report_data(const Job& job, std::optional<int64_t> most) {
  std::string text;
  constexpr size_t kMostNames = 100;
  const Setting& section = job.config["data"];
  const std::optional<size_t> label = label_field(job);
  const std::vector<std::string>& names = job.preparation.class_names;
  std::vector<std::string> faults;
  const auto report = [&](const Pipeline& data, const Setting& source) {
    const Census census = take_census(data, label, parses_samples(source), most);
    if (census.looked_at < data.size())
      text += fmt::format("    of {} of them:\n", census.looked_at);
    add_balance(text, census.classes, names);
    if (parses_samples(source)) text += fmt::format("    bad samples: {}\n", census.faults.size());
    for (const auto& [sample, fault] : census.faults)
      text += fmt::format("      {}\n", faults.emplace_back(fault));
  };
  text += fmt::format("data\n  train: {} samples of {}\n", job.training.size(),
                      to_string(job.training.fields()));
  report(job.training, section["train"]);
  if (job.evaluation) {
    text += fmt::format("  eval: {} samples\n", job.evaluation->size());
    report(*job.evaluation, section[section["eval"].is_null() ? "train" : "eval"]);
  }
  if (!names.empty()) {
    text += fmt::format("  classes: {}{}\n",
                        fmt::join(std::span(names).first(std::min(names.size(), kMostNames)), ", "),
                        names.size() > kMostNames ? ", ..." : "");
  }
  return {text, faults};
}

void write_preview(const StepPlan& plan, const std::filesystem::path& file) {
  constexpr int kMostImages = 64;
  const Fields& fields = plan.data.fields();
  if (fields.front().type.rank() != 3 || !is_floating(fields.front().type.dtype)) {
    throw InputError(fmt::format(
        "--preview shows images of floats [C, H, W], but the samples are ({})", to_string(fields)));
  }
  try {
    write_file_atomically(file, preview_png(plan, kMostImages));
  } catch (const IoError& fault) {
    throw InputError(fault.what());
  }
}

}  // namespace tutti

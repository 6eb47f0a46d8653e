// What `tutti check` says of the data.

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include <boost/algorithm/string/replace.hpp>
#include <numeric>
#include "core/backends/cpu/simd/threads.h"
#include "io/data/dataset/packed_fields.h"
#include "io/data/text/tokenizer_files.h"
#include "io/data/text/unicode.h"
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

namespace {

std::string lengths_of(const Dataset& data) {
  std::vector<int64_t> lengths(data.size());
  for (int64_t sample = 0; sample < data.size(); ++sample)
    lengths[sample] = data.token_count(sample);
  std::ranges::sort(lengths);
  const auto at = [&](int percent) { return lengths[(lengths.size() - 1) * percent / 100]; };
  return fmt::format(
      "    tokens: {}; a sample has from {} to {}, half at most {}, and 99% at most {}\n",
      std::reduce(lengths.begin(), lengths.end()), at(0), at(100), at(50), at(99));
}

/// The first good sample of packed text, as the model sees it.
std::string marked_sample(const Dataset& data, const Tokenizer& tokenizer) {
  constexpr int64_t kMostShown = 1000;
  int64_t sample = 0;
  while (data.token_count(sample) == 0) ++sample;
  const int64_t length = data.token_count(sample);
  const auto field = [&](PackedField which) {
    TokenIds values(length);
    data.read(sample, which, reinterpret_cast<std::byte*>(values.data()));
    return values;
  };
  const TokenIds tokens = field(packed_tokens);
  const TokenIds positions = field(packed_positions);
  const TokenIds labels = field(packed_labels);
  const auto is_target = [&](int64_t i) { return i > 0 && labels[i - 1] != kNoTarget; };
  std::string text;
  for (int64_t i = 0; i < std::min(length, kMostShown); ++i) {
    if (i > 0 && positions[i] == 0) text += "\n-- and rejected: --\n";
    if (is_target(i) && !is_target(i - 1)) text += "⟦";
    text += tokenizer.spelling(tokens[i]);
    if (is_target(i) && !is_target(i + 1)) text += "⟧";
  }
  if (length > kMostShown) text += " ...";
  // A user's text must not drive the terminal.
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' && letter != '\n' && letter != '\t'; },
      '?');
  return fmt::format("  {}, with its targets between ⟦ and ⟧:\n    {}\n", data.locate(sample, 0),
                     boost::algorithm::replace_all_copy(unicode::mended(text), "\n", "\n    "));
}

/// A corpus has looked at all its rows already, and a bad one has no tokens.
Census census_of_corpus(const Dataset& data) {
  Census census{.looked_at = data.size()};
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    try {
      if (data.token_count(sample) == 0) data.read(sample, 0, nullptr);
    } catch (const BadSample& fault) {
      census.faults[sample] = fault.what();
    }
  }
  return census;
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
    const bool is_packed = data.source().is_packed;
    const Census census = is_packed ? census_of_corpus(data.dataset())
                                    : take_census(data, label, parses_samples(source), most);
    if (is_packed || data.source().is_padded) text += lengths_of(data.dataset());
    for (const Remark& remark : is_packed ? data.dataset().remarks() : Remarks())
      text += fmt::format("    {}\n", to_string(remark));
    if (census.looked_at < data.size())
      text += fmt::format("    of {} of them:\n", census.looked_at);
    add_balance(text, census.classes, names);
    if (parses_samples(source) || is_packed)
      text += fmt::format("    bad samples: {}\n", census.faults.size());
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
  if (job.training.source().is_packed)
    text += marked_sample(job.training.dataset(), *tokenizer_of(job.preparation.fitted["text"]));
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
  const FileList images = plan.data.dataset().files();
  std::error_code absent;
  for (int64_t i = 0; i < images.count && exists(file, absent); ++i) {
    if (equivalent(file, images.path(i), absent))
      throw InputError(file.string() + " is part of the training set; name another file");
  }
  try {
    write_file_atomically(file, preview_png(plan, kMostImages));
  } catch (const IoError& fault) {
    throw InputError(fault.what());
  }
}

}  // namespace tutti

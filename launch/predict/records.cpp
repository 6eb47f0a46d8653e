#include "launch/predict/records.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "io/data/dataset/words.h"
#include "io/files/file.h"
#include "io/files/png.h"

namespace tutti {
namespace {

/// Adds the values that the model was not given, by their columns.
void describe_substitutions(const std::vector<Substitution>& substitutions, Json& record) {
  constexpr int kMostColumns = 100;
  using Cause = Substitution::Cause;
  for (const auto& [key, cause] :
       {std::pair("missing", Cause::missing), {"unseen", Cause::unseen}}) {
    Json columns;
    int count = 0;
    for (const Substitution& one : substitutions) {
      if (one.cause == cause && ++count <= kMostColumns) columns[one.column] = one.value;
    }
    if (count > 0) record[key] = columns;
  }
}

std::vector<std::string> names_of_masks(const Dataset& images) {
  std::vector<std::string> names;
  std::map<std::string, int> copies;
  std::set<std::string> taken;
  for (int64_t sample = 0; sample < images.size(); ++sample) {
    const std::string stem = std::filesystem::path(images.locate(sample, 0)).stem();
    std::string name = stem;
    while (!taken.insert(name).second) name = fmt::format("{}-{}", stem, ++copies[stem] + 1);
    names.push_back(name + ".mask.png");
  }
  return names;
}

}  // namespace

RecordWriter::RecordWriter(const Reading& reading, const Dataset& dataset, const Shape& result,
                           Form form)
    : reading_(reading),
      dataset_(dataset),
      form_(std::move(form)),
      field_(form_.is_verbatim ? verbatim_csv_field : csv_field) {
  if (!form_.masks.empty() && reading.kind() != Reading::Kind::mask)
    throw InputError(
        "-o is a file ending in .csv or .jsonl, or a folder for masks, which this model does not "
        "give");
  if (!form_.masks.empty()) mask_names_ = names_of_masks(dataset);
  if (form_.is_csv && !form_.has_table && form_.kept.empty()) form_.kept = {"source"};
  for (const std::string& name : form_.kept) {
    const Dataset::ColumnReader place = [&dataset](int64_t sample) {
      return dataset.locate(sample, 0);
    };
    kept_.push_back(name == "source" && !form_.has_table ? place : dataset.column(name));
  }
  if (!form_.is_csv) return;
  std::vector<std::string> headings = reading.headings(element_count(result));
  for (size_t i = 0; i < form_.kept.size(); ++i) {
    std::string name = form_.kept[i];
    while (std::ranges::count(headings, name) > 0) name += "_kept";
    headings.insert(headings.begin() + static_cast<ptrdiff_t>(i), name);
  }
  std::ranges::transform(headings, headings.begin(), field_);
  header_ = fmt::format("{}\n", fmt::join(headings, ","));
}

Json RecordWriter::begin_record(int64_t sample) const {
  Json record{{"source", dataset_.locate(sample, 0)}};
  for (size_t i = 0; i < kept_.size(); ++i) record["kept"][form_.kept[i]] = kept_[i](sample);
  return record;
}

void RecordWriter::append(int64_t sample, std::span<const float> result, const Shape& shape,
                          std::string& text) const {
  const std::vector<int64_t> word_starts = dataset_.word_starts(sample);
  reading_.require_probabilities(result, word_starts);
  if (form_.is_csv) {
    for (const Dataset::ColumnReader& cells : kept_) text += field_(cells(sample)) + ',';
    if (const auto label = reading_.label_cell(result)) text += field_(*label) + ',';
    return reading_.append_numbers(result, text);
  }
  if (reading_.kind() == Reading::Kind::mask)
    return append_mask(sample, reading_.likeliest(result), shape, text);
  Json record = begin_record(sample);
  reading_.describe(result, word_starts, record);
  describe_substitutions(dataset_.substitutions(sample), record);
  text += to_json_text(record);
}

void RecordWriter::append_mask(int64_t sample, const std::vector<int64_t>& classes,
                               const Shape& shape, std::string& text) const {
  Json record = begin_record(sample);
  std::map<int64_t, int64_t> areas;
  for (const int64_t number : classes) ++areas[number];
  for (const auto& [number, area] : areas) record["pixels"][reading_.label_of(number)] = area;
  if (!form_.masks.empty()) {
    const std::filesystem::path file = form_.masks / mask_names_[sample];
    std::error_code shows_when_writing;
    create_directories(form_.masks, shows_when_writing);
    write_file_atomically(
        file, mask_png(Tensor::from({shape[0], shape[1]}, classes), reading_.colours()));
    record["mask"] = file.string();
  }
  text += to_json_text(record);
}

}  // namespace tutti

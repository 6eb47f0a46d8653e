// `webdataset`: tar shards with an image and a label for each sample.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <nlohmann/json.hpp>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/images/image_dataset.h"
#include "io/data/formats/images/tar_samples.h"
#include "io/data/sources/file_set.h"
#include "io/data/sources/plain_copy.h"
#include "io/data/sources/streamed_files.h"

namespace tutti {
namespace {

constexpr int64_t kMaxLabelBytes = 1024;
constexpr int64_t kMaxRecordBytes = 1 << 20;

struct ShardLabel {
  std::string text;
  bool is_string = false;  ///< In JSON.
};

/// The label that a JSON value is, or that an object has in a field. An empty text stands for null.
ShardLabel label_in_json(const nlohmann::json& record, const std::string& field,
                         const std::string& key) {
  if (record.is_object() && !record.contains(field)) {
    throw InputError(fmt::format(
        "the JSON object of {} has no field {}{}; set 'label_field' to the one with the label", key,
        excerpt(field), record.empty() ? "" : ", but such as " + excerpt(record.begin().key())));
  }
  const nlohmann::json* value = record.is_object() ? &record[field] : &record;
  if (value->is_array() && value->size() == 1) value = &value->front();
  if (value->is_structured()) {
    throw InputError(
        fmt::format("the JSON label of {} is several values, and a shard's label is one class; for "
                    "tags, save the "
                    "images and an array of 0 and 1 as .npy files",
                    key));
  }
  if (value->is_null()) return {};
  return {value->is_string() ? value->get<std::string>() : value->dump(), value->is_string()};
}

/// Python's `json.dumps` writes NaN and Infinity, which JSON lacks.
std::string with_null_for_nan(std::string_view json) {
  std::string valid;
  for (bool is_quoted = false; !json.empty();) {
    const auto words = {"NaN", "Infinity", "-Infinity"};
    const auto* word =
        std::ranges::find_if(words, [&](const char* one) { return json.starts_with(one); });
    if (!is_quoted && word != words.end()) {
      valid += "null";
      json.remove_prefix(std::strlen(*word));
      continue;
    }
    if (json[0] == '"') is_quoted = !is_quoted;
    const std::string_view next = json.substr(0, json[0] == '\\' ? 2 : 1);
    valid += next;
    json.remove_prefix(next.size());
  }
  return valid;
}

/// A sample whose parts are not all there has a size or a label of -1.
enum Column : uint8_t { position, bytes, label, name, label_is_string, column_count };

class WebDataset final : public ImageDataset {
 public:
  WebDataset(const Setting& settings, const Opening& opening)
      : settings_(settings),
        shards_(settings["path"], unpacked),
        index_(opening.index(
            settings, [&] { return shards_.stamp() + "typed labels, with gaps"; },
            [&] { return scan(opening); })),
        classes_(texts_of(index_->facts), Classes::numerals(opening),
                 std::ranges::count(index_->columns[label_is_string], 0) == 0) {
    describe_images(settings, opening);
    if (has_labels()) add_target(classes_.field());
  }

  int64_t size() const override { return std::ssize(index_->columns[position]); }
  FileList files() const override { return shards_.list(); }
  Remarks remarks() const override { return index_->remarks; }
  std::optional<std::string_view> label_text(int64_t sample) const override {
    if (!has_labels()) return std::nullopt;
    return classes_.text(label_of(sample));
  }
  std::string fingerprint() const override {
    return fmt::format("{} samples, {:016x}", size(), shards_.checksum());
  }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    return place(*index_, sample);
  }

 private:
  std::string image_file(int64_t sample, int64_t limit) const override {
    require_whole(*index_, sample);
    return shards_.read(index_->columns[position][sample],
                        std::min(index_->columns[bytes][sample], limit));
  }
  bool has_labels() const { return !index_->facts.items().empty(); }
  int64_t label_of(int64_t sample) const {
    return std::max<int64_t>(index_->columns[label][sample], 0);
  }
  void read_target(int64_t sample, std::byte* out) const override {
    classes_.write(label_of(sample), out);
  }

  std::string place(const Index& index, int64_t sample) const {
    return fmt::format("{}, sample {}",
                       shards_.path(shards_.file_at(index.columns[position][sample])).string(),
                       &index.text[index.columns[name][sample]]);
  }

  void require_whole(const Index& index, int64_t sample) const {
    if (index.columns[bytes][sample] < 0) throw BadSample("it has no image; check 'input'");
    check_image_bytes(index.columns[bytes][sample]);
    if (index.columns[label][sample] < 0 && !index.facts.items().empty()) {
      throw BadSample(fmt::format("it has no file .{} with a label of 1 to {} bytes",
                                  settings_["target"].text(), kMaxLabelBytes));
    }
  }

  Index scan(const Opening& opening) const {
    Index index{.columns = std::vector<std::vector<int64_t>>(column_count)};
    LabelCollector labels;
    for (size_t shard = 0; shard < shards_.count(); ++shard) {
      require_bare(shards_.head(shard, 16), shards_.path(shard), settings_["path"]);
      try {
        for (const TarSample& sample :
             tar_samples(shards_, shard, settings_, opening.version, index.remarks)) {
          const bool has_bytes = sample.image && sample.image->size > 0;
          index.columns[position].push_back(has_bytes ? sample.image->position
                                                      : shards_.start(shard));
          index.columns[bytes].push_back(sample.image ? sample.image->size : -1);
          const auto [text, is_string] = read_label(sample, opening.version);
          if (!text.empty()) index.columns[label_is_string].push_back(is_string ? 1 : 0);
          index.columns[label].push_back(text.empty() ? -1 : labels.add(text));
          index.columns[name].push_back(std::ssize(index.text));
          index.text.append(sample.key).push_back('\0');
        }
      } catch (const InputError& fault) {
        throw InputError(fmt::format("{}: {}", shards_.path(shard).string(), fault.what()));
      }
    }
    if (index.text.empty()) settings_["path"].reject("these shards hold no samples");
    index.facts = list_of(labels.texts());
    const int64_t samples = std::ssize(index.columns[position]);
    if (opening.version > 1) {
      refuse_quantities(labels.texts(), samples);
      refuse_gap_among_numbers(labels.texts(), settings_["target"]);
    }
    for (int64_t sample = 0; sample < samples; ++sample) {
      try {
        require_whole(index, sample);
      } catch (const BadSample& fault) {
        opening.tolerate(place(index, sample), fault);
      }
    }
    return index;
  }

  /// An empty text if it has none.
  ShardLabel read_label(const TarSample& sample, int version) const {
    if (!sample.label || sample.label->size > (version == 1 ? kMaxLabelBytes : kMaxRecordBytes))
      return {};
    std::string text(trimmed(shards_.read(sample.label->position, sample.label->size)));
    if (version == 1) return {text};
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
    if (spells_nan(text)) return {};
    if (text.starts_with('{')) text = with_null_for_nan(text);
    const bool is_json = text.find_first_of("{[\"") == 0 && nlohmann::json::accept(text);
    if (!is_json && text.starts_with('{'))
      throw InputError(
          fmt::format("the label of {} begins as a JSON object, but is none", sample.key));
    const ShardLabel found = is_json ? label_in_json(nlohmann::json::parse(text),
                                                     settings_["label_field"].text(), sample.key)
                                     : ShardLabel{text};
    if (lists_numbers(found.text)) {
      throw InputError(
          fmt::format("the label of {} is several numbers, {}, and a shard's label is one class; "
                      "for tags, save "
                      "the images and an array of 0 and 1 as .npy files",
                      sample.key, excerpt(found.text)));
    }
    return std::ssize(found.text) > kMaxLabelBytes ? ShardLabel() : found;
  }

  void refuse_quantities(const std::vector<std::string>& labels, int64_t samples) const {
    const auto is_fraction = [](const std::string& text) {
      const std::optional<double> number = parse_number(text);
      return number && *number != std::floor(*number);
    };
    const auto fraction = std::ranges::find_if(labels, is_fraction);
    if (fraction == labels.end() || 2 * std::ssize(labels) <= samples) return;
    settings_["target"].reject(fmt::format(
        "labels such as {} are quantities, and a shard's label is a class; save the images and the "
        "numbers as .npy files or as RecordIO",
        excerpt(*fraction)));
  }

  Setting settings_;
  StreamedFiles shards_;
  std::shared_ptr<const Index> index_;
  Classes classes_;
};

}  // namespace

void add_webdataset_format(DataFormats& formats) {
  formats.add(
      {"webdataset",
       "Tar shards, in which `0001.jpg` and `0001.cls` are a sample's image and label.",
       with_image_options(
           {file_set_option(),
            option::text("input", "The image's extension. By default, any that images have.")
                .defaults_to(nullptr),
            option::text("target", "The extension of the file with the label.").defaults_to("cls"),
            option::text("label_field",
                         "Where that file holds a JSON object, its field with the label.")
                .defaults_to("label")}),
       FormatTraits{.parses_samples = true, .inherited_keys = {"input", "target", "label_field"}}},
      construct<WebDataset>);
}

}  // namespace tutti

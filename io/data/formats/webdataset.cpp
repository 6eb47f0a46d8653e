// Tar shards in which the files of one sample share their name up to its first dot.

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <map>

#include "io/data/archive_reader.h"
#include "io/data/file_set.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/image_dataset.h"
#include "io/data/labels.h"
#include "io/data/setting_json.h"
#include "io/data/streamed_files.h"
#include "io/data/words.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kMaxLabelBytes = 1024;

/// A sample whose parts are not all there has a size or a label of -1.
enum Column : uint8_t { position, bytes, label, name, column_count };

class WebDataset final : public ImageDataset {
 public:
  WebDataset(const Setting& settings, const Opening& opening)
      : settings_(settings),
        shards_(settings["path"]),
        index_(opening.index(
            settings, [&] { return shards_.stamp(); }, [&] { return scan(opening); })),
        classes_(texts_of(index_->facts), Classes::Numerals::numbers) {
    describe_images(settings, opening);
    if (has_labels()) add_target(classes_.field());
  }

  int64_t size() const override { return std::ssize(index_->columns[position]); }
  Image image(int64_t sample, size_t /*field*/) const override {
    require_whole(*index_, sample);
    return Image(shards_.read(index_->columns[position][sample], index_->columns[bytes][sample]));
  }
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
        scan_shard(shard, index, labels);
      } catch (const InputError& fault) {
        throw InputError(fmt::format("{}: {}", shards_.path(shard).string(), fault.what()));
      }
    }
    if (index.text.empty()) settings_["path"].reject("these shards hold no samples");
    index.facts = list_of(labels.texts());
    for (int64_t sample = 0; sample < std::ssize(index.columns[position]); ++sample) {
      try {
        require_whole(index, sample);
      } catch (const BadSample& fault) {
        opening.tolerate(place(index, sample), fault);
      }
    }
    return index;
  }

  /// A sample's files need not be neighbours, since `tar` takes a folder's in any order.
  void scan_shard(size_t shard, Index& index, LabelCollector& labels) const {
    std::map<std::string, size_t> samples;
    ArchiveReader reader = ArchiveReader::tar(shards_.path(shard));
    while (const std::optional<ArchiveReader::Member> member = reader.next()) {
      if (member->size > shards_.size(shard) - member->offset)
        throw InputError(fmt::format("it is cut short within {}; copy it again", member->name));
      const size_t dot = member->name.find('.', member->name.rfind('/') + 1);
      if (dot == std::string::npos || std::ranges::any_of(fs::path(member->name), is_hidden))
        continue;
      const auto is_named_by = [&](const Setting& extension) {
        return ::strcasecmp(&member->name[dot + 1], extension.text().c_str()) == 0;
      };
      const bool is_label = is_named_by(settings_["target"]);
      const bool is_input = settings_["input"].is_null() ? dot == member->name.rfind('.') &&
                                                               has_image_extension(member->name)
                                                         : is_named_by(settings_["input"]);
      if (!is_label && !is_input) continue;

      const auto [found, is_new] =
          samples.try_emplace(member->name.substr(0, dot), index.columns[position].size());
      if (is_new) add_sample(index, shard, found->first);
      const size_t sample = found->second;
      if (index.columns[is_label ? label : bytes][sample] >= 0) {
        throw InputError(fmt::format("{} is its sample's second {}", member->name,
                                     is_label ? "label" : "image; set 'input' to choose one"));
      }
      const int64_t start = shards_.start(shard) + member->offset;
      if (!is_label) {
        if (member->size > 0) index.columns[position][sample] = start;
        index.columns[bytes][sample] = member->size;
      } else if (member->size <= kMaxLabelBytes) {
        const std::string text = shards_.read(start, member->size);
        if (!trimmed(text).empty()) index.columns[label][sample] = labels.add(trimmed(text));
      }
    }
  }

  void add_sample(Index& index, size_t shard, const std::string& key) const {
    index.columns[position].push_back(shards_.start(shard));
    index.columns[bytes].push_back(-1);
    index.columns[label].push_back(-1);
    index.columns[name].push_back(std::ssize(index.text));
    index.text.append(key).push_back('\0');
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
       {file_set_option(),
        option::text("input", "The image's extension. By default, any that images have.")
            .defaults_to(nullptr),
        option::text("target", "The extension of the file with the label.").defaults_to("cls"),
        channels_option()}},
      construct<WebDataset>);
}

}  // namespace tutti

// `image_folder`: a folder for each class, with an image to a file.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <regex>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/images/image_files.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

class LooseImages final : public ImageFiles {
 public:
  LooseImages(const std::vector<fs::path>& paths, const Preparation& preparation)
      : ImageFiles(list(paths)) {
    describe_images(preparation);
  }

 private:
  static Index list(const std::vector<fs::path>& paths) {
    Index index{.columns = {{}}};
    const auto add = [&](const std::string& name) { add_name(index, 0, name); };
    for (const fs::path& path : paths) {
      std::error_code shows_when_read;
      if (fs::is_directory(path, shows_when_read)) {
        walk_images(path, path / "", index.remarks, add);
      } else {
        add(path);
      }
    }
    if (index.text.empty())
      throw InputError(fmt::format("there is no image in {}", paths.front().string()));
    return index;
  }
};

/// Telling whether a listing still holds would take as long as making it, so none is used again.
std::string new_stamp() {
  return std::to_string(std::chrono::system_clock::now().time_since_epoch().count());
}

void refuse_splits_as_classes(const std::vector<std::string>& names, const Setting& path) {
  const auto count_of = [&](const std::string& pattern) {
    const std::regex whole(pattern, std::regex::icase);
    return std::ranges::count_if(
        names, [&](const std::string& name) { return std::regex_match(name, whole); });
  };
  const auto within_a_name = [](const std::string& word) {
    return "(.*[-_ ])?(" + word + ")([-_ ]?(set|data|images|[0-9]+))?";
  };
  const std::string held_out = "val|valid|validation|test|testing|eval|dev";
  const int64_t trained = count_of(within_a_name("train|training"));
  const int64_t others = std::ssize(names) - trained - count_of(within_a_name(held_out));
  // Among many classes, a train and a test may be things.
  constexpr int64_t kMostOthers = 2;
  const bool are_splits = trained > 0
                              ? others <= kMostOthers && trained + others < std::ssize(names)
                              : names.size() > 1 && count_of(held_out) == std::ssize(names);
  if (!are_splits) return;
  path.reject(
      fmt::format("its folders {} would be taken for classes; name the one to train on, and give "
                  "another to 'eval'",
                  fmt::join(names, ", ")));
}

class ImageFolder final : public ImageFiles {
 public:
  ImageFolder(const Setting& settings, const Opening& opening)
      : ImageFiles(settings, opening, {settings["path"]}, new_stamp,
                   [&] { return list(settings["path"], opening); }),
        classes_(texts_of(index().facts), Classes::Numerals::names) {
    describe_images(settings, opening);
    if (has_labels()) add_target(classes_.field());
  }

  std::optional<std::string_view> label_text(int64_t sample) const override {
    if (!has_labels()) return std::nullopt;
    return classes_.text(class_of(sample));
  }

 private:
  /// The second column has where each class ends.
  static Index list(const Setting& path, const Opening& opening) {
    Index index{.columns = {{}, {}}};
    const auto add = [&](const std::string& name) { add_name(index, 0, name); };
    std::vector<std::string> names;
    const std::vector<fs::directory_entry> entries = entries_of(path.path());
    const bool has_classes = std::ranges::any_of(entries, is_folder);
    for (const fs::directory_entry& entry : entries) {
      if (is_folder(entry)) {
        walk_images(entry, names.emplace_back(entry.path().filename()) + '/', index.remarks, add);
        index.columns[1].push_back(std::ssize(index.columns[0]));
      } else if (is_image(entry.path(), index.remarks)) {
        has_classes ? tally(index.remarks, "images left out for being in no class's folder",
                            entry.path().native())
                    : add(entry.path().filename());
      }
    }
    if (opening.version > 1) refuse_splits_as_classes(names, path);
    if (index.text.empty()) {
      path.reject(fmt::format("there is no image in {}{}", path.path().string(),
                              names.empty() ? "" : "'s folders, which are taken for classes"));
    }
    index.facts = list_of(names);
    return index;
  }

  bool has_labels() const { return !index().columns[1].empty(); }
  int64_t class_of(int64_t sample) const {
    const std::vector<int64_t>& ends = index().columns[1];
    return std::ranges::upper_bound(ends, sample) - ends.begin();
  }
  void read_target(int64_t sample, std::byte* out) const override {
    classes_.write(class_of(sample), out);
  }

  Classes classes_;
};

}  // namespace

std::shared_ptr<const Dataset> open_image_files(const std::vector<fs::path>& paths,
                                                const Preparation& preparation) {
  if (const int64_t channels = preparation.image_shape.back(); channels != 1 && channels != 3) {
    throw InputError(
        fmt::format("the model takes images of {} channels; give a .npy array of them", channels));
  }
  return std::make_shared<LooseImages>(paths, preparation);
}

void add_image_folder_format(DataFormats& formats) {
  formats.add({"image_folder", "JPEG and PNG files, in a folder for each class.",
               with_image_options({option::path(
                   "path", "The folder of those folders, or of images without labels.")}),
               FormatTraits{.parses_samples = true}},
              construct<ImageFolder>);
}

}  // namespace tutti

// `image_folder` and `image_pairs`: an image to a file.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <map>

#include "io/checksum.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/image_dataset.h"
#include "io/data/labels.h"
#include "io/data/setting_json.h"
#include "io/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

/// What is in a folder but not hidden, in byte order.
std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    if (!is_hidden(next->path().filename())) entries.push_back(*next);
  }
  if (error) {
    throw InputError(
        fmt::format("cannot list {}: {}; check the path", folder.string(), error.message()));
  }
  std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) -> const std::string& {
    return entry.path().native();
  });
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code dangling;
  return entry.is_directory(dangling);
}

bool is_readable_file(const fs::path& path) {
  std::error_code dangling;
  return fs::is_regular_file(path, dangling) && ::access(path.c_str(), R_OK) == 0;
}

/// A file of any other name is an image if it begins as one.
bool is_image(const fs::path& path) {
  return has_image_extension(path) ||
         (is_readable_file(path) && Image::recognizes(read_file(path, 8)));
}

/// Visits the images in and below a folder, by their paths after `prefix`.
void walk(const fs::path& folder, const std::string& prefix,
          const std::function<void(const std::string&)>& visit, int depth = 0) {
  constexpr int kMaxDepth = 32;
  if (depth > kMaxDepth) {
    throw InputError(fmt::format("{}: folders may nest at most {} deep; does a link lead back up?",
                                 folder.string(), kMaxDepth));
  }
  for (const fs::directory_entry& entry : entries_of(folder)) {
    const std::string name = prefix + entry.path().filename().native();
    if (is_folder(entry)) {
      walk(entry, name + '/', visit, depth + 1);
    } else if (is_image(entry.path())) {
      visit(name);
    }
  }
}

std::vector<fs::path> existing_folders(const std::vector<Setting>& keys) {
  std::vector<fs::path> folders;
  for (const Setting& key : keys) {
    std::error_code missing;
    if (!fs::is_directory(folders.emplace_back(key.path()), missing))
      key.reject(fmt::format("there is no folder {}; check the path", key.path().string()));
  }
  return folders;
}

/// A folder's time changes when a name is added to it or removed.
std::string stamp_of(const std::vector<fs::path>& roots) {
  std::string stamp;
  for (const fs::path& root : roots) {
    stamp += file_stamp(root);
    for (const fs::directory_entry& entry : entries_of(root)) {
      if (is_folder(entry)) stamp += file_stamp(entry);
    }
  }
  return stamp;
}

Image read_image(const fs::path& path) {
  if (::access(path.c_str(), R_OK) != 0 && (errno == ENOENT || errno == EACCES))
    throw BadSample(std::generic_category().message(errno));
  // A failing disk is not a bad sample, and shows when the file is opened.
  if (std::error_code fault; !fs::is_regular_file(path, fault) && !fault)
    throw BadSample("it is not a regular file");
  const File file(path, O_RDONLY | O_NONBLOCK);
  const int64_t size = file.size();
  check_image_bytes(size);
  return Image(file.read_at(0, size));
}

/// Its index has names that each end in a zero byte, and for each field a column of where they are.
class ImageFiles : public ImageDataset {
 public:
  int64_t size() const final { return std::ssize(index_->columns[0]); }
  Image image(int64_t sample, size_t field) const override {
    return read_image(path_of(sample, field));
  }
  std::string locate(int64_t sample, size_t field) const final {
    return path_of(sample, std::min(field, roots_.size() - 1));
  }

  /// It covers all the names, and the first bytes of a few files.
  std::string fingerprint() const final {
    constexpr int64_t kProbes = 64;
    const int64_t probes = std::min(size(), kProbes);
    std::string seen = std::to_string(checksum(index_->text));
    for (int64_t i = 0; i < probes; ++i) {
      for (size_t field = 0; field < roots_.size(); ++field) {
        const fs::path path = path_of(i * size() / probes, field);
        if (is_readable_file(path)) seen += read_file(path, 4096);
      }
    }
    return fmt::format("{} images, {:016x}", size(), checksum(seen));
  }

 protected:
  /// Takes the key of each field's folder.
  ImageFiles(const Setting& settings, const Opening& opening, const std::vector<Setting>& folders,
             const std::function<Index()>& list)
      : roots_(existing_folders(folders)),
        index_(opening.index(settings, [&] { return stamp_of(roots_); }, list)) {}
  explicit ImageFiles(Index index) : roots_(1), index_(std::make_shared<Index>(std::move(index))) {}

  const Index& index() const { return *index_; }
  static void add_name(Index& index, size_t field, const std::string& name) {
    index.columns[field].push_back(std::ssize(index.text));
    index.text.append(name).push_back('\0');
  }

 private:
  fs::path path_of(int64_t sample, size_t field) const {
    return roots_[field] / &index_->text[index_->columns[field][sample]];
  }

  std::vector<fs::path> roots_;
  std::shared_ptr<const Index> index_;
};

class LooseImages final : public ImageFiles {
 public:
  LooseImages(const std::vector<fs::path>& paths, const Shape& shape) : ImageFiles(list(paths)) {
    set_image_shape(shape);
  }

 private:
  static Index list(const std::vector<fs::path>& paths) {
    Index index{.columns = {{}}};
    const auto add = [&](const std::string& name) { add_name(index, 0, name); };
    for (const fs::path& path : paths) {
      std::error_code shows_when_read;
      if (fs::is_directory(path, shows_when_read)) {
        walk(path, path / "", add);
      } else {
        add(path);
      }
    }
    if (index.text.empty())
      throw InputError(fmt::format("there is no image in {}", paths.front().string()));
    return index;
  }
};

class ImageFolder final : public ImageFiles {
 public:
  ImageFolder(const Setting& settings, const Opening& opening)
      : ImageFiles(settings, opening, {settings["path"]}, [&] { return list(settings["path"]); }),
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
  static Index list(const Setting& path) {
    Index index{.columns = {{}, {}}};
    const auto add = [&](const std::string& name) { add_name(index, 0, name); };
    std::vector<std::string> names;
    for (const fs::directory_entry& entry : entries_of(path.path())) {
      if (!is_folder(entry)) continue;
      walk(entry, names.emplace_back(entry.path().filename()) + '/', add);
      index.columns[1].push_back(std::ssize(index.columns[0]));
    }
    if (names.empty()) walk(path.path(), "", add);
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

Bitmap read_mask(const fs::path& path, const Setting& threshold) {
  Bitmap mask = read_image(path).labels();
  if (threshold.is_null()) return mask;
  const int64_t most_off = threshold.integer();
  for (uint8_t& label : mask.pixels) label = label > most_off ? 1 : 0;
  return mask;
}

class ImagePairs final : public ImageFiles {
 public:
  ImagePairs(const Setting& settings, const Opening& opening)
      : ImageFiles(settings, opening, {settings["images"], settings["masks"]},
                   [&] { return list(settings, opening); }),
        threshold_(settings["mask_threshold"]) {
    describe_images(settings, opening);
    const Shape& image = fields().front().type.shape;
    add_target({.name = "target",
                .role = Field::Role::target,
                .type = {DType::int64, {image[0], image[1]}},
                .is_mask = true,
                .is_encoded = true});
  }

  Image image(int64_t sample, size_t field) const override {
    if (field == 0) return ImageFiles::image(sample, 0);
    return Image(read_mask(locate(sample, 1), threshold_));
  }

  std::map<int64_t, std::string> mask_labels() const override {
    std::map<int64_t, std::string> places;
    const std::vector<int64_t>& firsts = index().columns[2];
    for (int64_t label = 0; label < std::ssize(firsts); ++label) {
      if (firsts[label] >= 0) places[label] = locate(firsts[label], 1);
    }
    return places;
  }

 private:
  /// The names in a folder by their stems, without a suffix.
  static std::map<std::string, std::string> by_stem(const Setting& folder,
                                                    std::string_view suffix) {
    std::map<std::string, std::string> names;
    walk(folder.path(), "", [&](const std::string& name) {
      std::string stem = fs::path(name).replace_extension();
      if (!stem.ends_with(suffix)) return;
      stem.resize(stem.size() - suffix.size());
      if (const auto [earlier, is_new] = names.emplace(stem, name); !is_new)
        folder.reject(fmt::format("{} and {} have one stem; remove one", earlier->second, name));
    });
    return names;
  }

  /// The third column has the first sample with each label, or -1.
  static Index list(const Setting& settings, const Opening& opening) {
    const Setting& suffix = settings["mask_suffix"];
    const fs::path root = settings["masks"].path();
    const auto masks = by_stem(settings["masks"], suffix.is_null() ? "" : suffix.text());
    const bool is_one_folder = root == settings["images"].path();
    Index index{.columns = {{}, {}, std::vector<int64_t>(256, -1)}};
    for (const auto& [stem, name] : by_stem(settings["images"], "")) {
      if (is_one_folder && !suffix.is_null() && stem.ends_with(suffix.text())) continue;
      const auto mask = masks.find(stem);
      if (mask == masks.end() && !opening.skips_bad_samples) {
        throw InputError(fmt::format(
            "{}: there is no mask with its stem in {}; set 'mask_suffix' if masks' names end "
            "otherwise, or 'data.on_error: skip'",
            (settings["images"].path() / name).string(), root.string()));
      }
      const std::string mask_name = mask == masks.end() ? stem + ".png" : mask->second;
      try {
        note_labels(read_mask(root / mask_name, settings["mask_threshold"]), index);
      } catch (const BadSample& fault) {
        opening.tolerate(root / mask_name, fault);
      }
      add_name(index, 0, name);
      add_name(index, 1, mask_name);
    }
    if (index.text.empty())
      settings["images"].reject("there is no image in " + settings["images"].path().string());
    return index;
  }

  static void note_labels(const Bitmap& mask, Index& index) {
    std::array<bool, 256> occurs{};
    for (const uint8_t label : mask.pixels) occurs[label] = true;
    for (size_t label = 0; label < occurs.size(); ++label) {
      int64_t& first = index.columns[2][label];
      if (occurs[label] && first < 0) first = std::ssize(index.columns[0]);
    }
  }

  Setting threshold_;
};

}  // namespace

std::shared_ptr<const Dataset> open_image_files(const std::vector<fs::path>& paths,
                                                const Shape& shape) {
  if (shape.back() != 1 && shape.back() != 3) {
    throw InputError(fmt::format("the model takes images of {} channels; give a .npy array of them",
                                 shape.back()));
  }
  return std::make_shared<LooseImages>(paths, shape);
}

void add_image_folder_formats(DataFormats& formats) {
  using namespace option;  // Every line here is a declaration.
  formats.add({"image_folder",
               "JPEG and PNG files, in a folder for each class.",
               {path("path", "The folder of those folders, or of images without labels."),
                channels_option()}},
              construct<ImageFolder>);
  formats.add(
      {"image_pairs",
       "Images, and masks with the same stems that hold a label for each pixel.",
       {path("images", "Their folder."), path("masks", "Their folder."),
        text("mask_suffix", "What a mask's stem has after its image's, such as `_mask`.")
            .defaults_to(nullptr),
        integer("mask_threshold", "Makes the label 1 where a mask is above this, and 0 elsewhere.")
            .defaults_to(nullptr)
            .at_least(0)
            .below(255),
        channels_option()}},
      construct<ImagePairs>);
}

}  // namespace tutti

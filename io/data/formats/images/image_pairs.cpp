// `image_pairs`: images, and masks with a label for each of their pixels.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "io/data/dataset/setting_json.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/images/image_files.h"
#include "io/data/formats/images/label_census.h"
#include "io/data/formats/images/mask_colours.h"
#include "io/data/image/channels.h"
#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

/// After the names, the EXIF orientation that each mask takes from its image, or 0. Then each label
/// that occurs, the first sample that has it, and its colour if all masks have a palette.
enum Column : uint8_t {
  image_name,
  mask_name,
  orientation,
  label,
  first_sample,
  colour,
  column_count
};

/// The names in a folder by their stems, without a suffix.
std::map<std::string, std::string> by_stem(const Setting& folder, std::string_view suffix,
                                           Remarks& remarks) {
  std::map<std::string, std::string> names;
  walk_images(folder.path(), "", remarks, [&](const std::string& name) {
    std::string stem = fs::path(name).replace_extension();
    if (!stem.ends_with(suffix))
      return tally(remarks, "files among the masks whose names lack 'mask_suffix'",
                   (folder.path() / name).native());
    stem.resize(stem.size() - suffix.size());
    if (const auto [earlier, is_new] = names.emplace(stem, name); !is_new)
      folder.reject(fmt::format("{} and {} have one stem; remove one", earlier->second, name));
  });
  return names;
}

std::string stamp_of(const Setting& settings) {
  uint64_t stamp = 0;
  Remarks unused;
  for (const char* key : {"images", "masks"}) {
    const fs::path root = settings[key].path();
    walk_images(root, "", unused, [&](const std::string& name) {
      stamp = checksum(std::to_string(stamp) + file_stamp(root / name));
    });
  }
  return std::to_string(stamp);
}

/// Reads masks as the format's settings say.
class MaskReader {
 public:
  MaskReader(const Setting& settings, int version, const Setting& colours = {})
      : settings_(settings), is_lenient_(version == 1), colours_(colours) {}

  const MaskColours& colours() const { return colours_; }

  Image open(const fs::path& path) const {
    Image mask(read_image_file(path), {is_lenient_, is_lenient_});
    if ((mask.is_jpeg() || mask.header().is_lossy) && settings_["mask_threshold"].is_null() &&
        !is_lenient_)
      throw BadSample(
          "lossy compression such as JPEG blurs a mask's labels; save it as PNG or, for black and "
          "white, set 'mask_threshold: 127'");
    return mask;
  }

  Bitmap labels(Image mask, int64_t taken_orientation) const {
    if (taken_orientation > 0) mask.set_orientation(static_cast<int>(taken_orientation));
    if (!colours_.colours().empty()) return colours_.labels(mask.colours(/*are_classes=*/true));
    const Setting& threshold = settings_["mask_threshold"];
    return threshold.is_null() ? mask.labels() : mask.above(threshold.integer());
  }

  /// A mask without a tag may have been drawn on its image as a viewer turns it, or as it is
  /// stored. Only a quarter turn of an oblong image shows which.
  int orientation_from(const fs::path& image_path, const Image::Header& mask) const {
    const Setting& given = settings_["mask_orientation"];
    if (is_lenient_ || mask.orientation != 1 || given.is("upright")) return 0;
    Image::Header image;
    try {
      image = read_header([&](int64_t limit) { return read_image_file(image_path, limit); });
    } catch (const BadSample&) {
      return 0;  // Training will report it when it loads the sample.
    }
    if (image.orientation == 1 || given.is("stored")) return image.orientation;
    if (image.orientation > 4 && image.height != image.width)
      return mask.height == image.height ? image.orientation : 0;
    throw InputError(fmt::format(
        "{}: an EXIF tag turns or mirrors it, and its mask has none; set 'mask_orientation' to "
        "stored if "
        "masks fit the pixels as Pillow opens them, or to upright if they fit what a viewer shows",
        image_path.string()));
  }

 private:
  Setting settings_;
  bool is_lenient_;
  MaskColours colours_;
};

/// Whether it is grey, and has objects that are too dark to be meant as colours.
bool holds_class_numbers(const Image& mask) {
  constexpr int kDarkestColour = 32;
  if (!mask.is_grey()) return false;
  const uint8_t most = std::ranges::max(mask.colours().pixels);
  return most > 0 && most < kDarkestColour;
}

/// Those of the training set, or the listed ones, or those of masks in RGB. Otherwise null.
Setting colours_of_masks(const Setting& settings, const Opening& opening,
                         const std::map<std::string, std::string>& masks) {
  const Setting* trained = opening.fitted(settings);
  if (trained != nullptr && !trained->is_null() && trained->find("colors") != nullptr)
    return (*trained)["colors"];
  if (!settings["mask_colors"].is_null()) return MaskColours(settings["mask_colors"]).store();
  if (trained != nullptr || opening.version == 1 || !settings["mask_threshold"].is_null())
    return {};
  const MaskReader reader(settings, opening.version);
  const auto any_mask = [&](const std::function<bool(const Image&, const fs::path&)>& test) {
    return std::ranges::any_of(masks, [&](const auto& entry) {
      const fs::path file = settings["masks"].path() / entry.second;
      try {
        return test(reader.open(file), file);
      } catch (const BadSample&) {
        return false;  // Listing the samples reports it.
      }
    });
  };
  const auto is_in_colours = [](const Image& mask, const fs::path&) {
    return !mask.is_grey() && mask.header().palette.empty() && has_colours(mask.colours());
  };
  if (!any_mask(is_in_colours)) return {};
  ColourCensus census;
  any_mask([&](const Image& mask, const fs::path& file) {
    if (holds_class_numbers(mask)) {
      settings["masks"].reject(
          fmt::format("{} holds the numbers of classes, and other masks their colours; save all in "
                      "one way",
                      file.string()));
    }
    census.add(mask.colours(), file);
    return false;
  });
  return census.finish().store();
}

class ImagePairs final : public ImageFiles {
 public:
  ImagePairs(const Setting& settings, const Opening& opening)
      : ImageFiles(
            settings, opening, {settings["images"], settings["masks"]},
            [&] { return stamp_of(settings); }, [&] { return list(settings, opening); }),
        masks_(settings, opening.version, index().facts) {
    describe_images(settings, opening);
    if (const Setting* trained = opening.fitted(settings);
        trained != nullptr && !trained->is_null())
      require_palette(trained->find("palette"), settings["masks"]);
    const Shape& image = fields().front().type.shape;
    add_target({.name = "target",
                .role = Field::Role::target,
                .type = {DType::int64, {image[0], image[1]}},
                .class_names = masks_.colours().names(),
                .is_mask = true,
                .is_encoded = true});
  }

  Image image(int64_t sample, size_t field) const override {
    if (field == 0) return ImageFiles::image(sample, 0);
    return Image(
        masks_.labels(masks_.open(locate(sample, 1)), index().columns[orientation][sample]));
  }

  Setting fitted() const override {
    if (!index().facts.is_null()) return Setting::map({{"colors", index().facts}});
    // An index of the first version has no such column.
    if (index().columns.size() <= colour || index().columns[colour].empty()) return {};
    std::vector<int64_t> palette(index().columns[label].back() + 1);
    for (size_t i = 0; i < index().columns[colour].size(); ++i)
      palette[index().columns[label][i]] = index().columns[colour][i];
    return Setting::map({{"palette", list_of(palette)}});
  }

  std::map<int64_t, std::string> mask_labels() const override {
    std::map<int64_t, std::string> places;
    for (size_t i = 0; i < index().columns[label].size(); ++i)
      places[index().columns[label][i]] = locate(index().columns[first_sample][i], 1);
    return places;
  }

 private:
  /// Black also stands for the labels that training did not have.
  void require_palette(const Setting* trained, const Setting& blamed) const {
    if (trained == nullptr || index().columns.size() <= colour) return;
    const std::vector<int64_t> known = trained->integers();
    for (size_t i = 0; i < index().columns[colour].size(); ++i) {
      const int64_t shown = index().columns[colour][i];
      const int64_t own = index().columns[label][i];
      const int64_t place = std::ranges::find(known, shown) - known.begin();
      if (shown == 0 || place == std::ssize(known) ||
          (own < std::ssize(known) && known[own] == shown))
        continue;
      blamed.reject(
          fmt::format("the colour #{:06x} is the label {} here, and was {} in training; save all "
                      "the masks with "
                      "one palette",
                      shown, own, place));
    }
  }

  static Index list(const Setting& settings, const Opening& opening) {
    const Setting& suffix = settings["mask_suffix"];
    const fs::path images = settings["images"].path();
    const fs::path root = settings["masks"].path();
    Index index{.columns = std::vector<std::vector<int64_t>>(column_count)};
    Remarks counted_once;
    auto masks = by_stem(settings["masks"], suffix.is_null() ? "" : suffix.text(),
                         root == images ? counted_once : index.remarks);
    index.facts = colours_of_masks(settings, opening, masks);
    const MaskReader reader(settings, opening.version, index.facts);
    LabelCensus census;
    for (const auto& [stem, name] : by_stem(settings["images"], "", index.remarks)) {
      if (root == images && !suffix.is_null() && stem.ends_with(suffix.text())) continue;
      const auto paired = masks.extract(stem);
      if (paired.empty() && !opening.skips_bad_samples) {
        throw InputError(fmt::format(
            "{}: there is no mask with its stem in {}; set 'mask_suffix' if masks' names end "
            "otherwise, or 'data.on_error: skip'",
            (images / name).string(), root.string()));
      }
      const std::string own = paired.empty() ? stem + ".png" : paired.mapped();
      int64_t& turn = index.columns[orientation].emplace_back();
      try {
        Image mask = reader.open(root / own);
        Image::Header header = mask.header();
        // A threshold is on the greys themselves, wherever they are in the palette.
        if (!settings["mask_threshold"].is_null() && is_grey_palette(header.palette))
          header.palette.clear();
        turn = reader.orientation_from(images / name, header);
        census.add(reader.labels(std::move(mask), turn), header,
                   std::ssize(index.columns[image_name]), own);
      } catch (const BadSample& fault) {
        opening.tolerate(root / own, fault);
      }
      add_name(index, image_name, name);
      add_name(index, mask_name, own);
    }
    if (index.text.empty()) settings["images"].reject("there is no image in " + images.string());
    if (opening.version > 1 && opening.preparation == nullptr && index.facts.is_null())
      census.check(settings);
    for (const auto& [stem, name] : masks)
      tally(index.remarks, "masks left out for lack of an image", (root / name).native());
    for (const auto& [own, sample] : census.first_samples()) {
      index.columns[label].push_back(own);
      index.columns[first_sample].push_back(sample);
    }
    if (opening.version > 1 && settings["mask_threshold"].is_null())
      index.columns[colour] = census.colours();
    return index;
  }

  MaskReader masks_;
};

}  // namespace

void add_image_pairs_format(DataFormats& formats) {
  using namespace option;  // Every line here is a declaration.
  formats.add(
      {"image_pairs", "Images, and masks with the same stems that hold a label for each pixel.",
       with_image_options(
           {path("images", "The folder of images."), path("masks", "The folder of masks."),
            text("mask_suffix", "What a mask's stem has after its image's, such as `_mask`.")
                .defaults_to(nullptr),
            integer("mask_threshold",
                    "Makes the label 1 where a mask is above this, and 0 elsewhere. White is 255 "
                    "at any bit depth.")
                .defaults_to(nullptr)
                .at_least(0)
                .below(255),
            mask_colours_option(),
            choice("mask_orientation",
                   "Whether a mask without an EXIF tag fits its image as that is stored, or as its "
                   "tag turns it.",
                   {"auto", "stored", "upright"})
                .defaults_to("auto")}),
       FormatTraits{.parses_samples = true}},
      construct<ImagePairs>);
}

}  // namespace tutti

#pragma once

// Segmentation masks in which each class is a colour.

#include <map>
#include <string>
#include <vector>

#include "core/options/option.h"
#include "io/data/image/image.h"

namespace tutti {

/// The key `mask_colors`.
Option mask_colours_option();

/// The colour of each class, as 0xRRGGBB.
class MaskColours {
 public:
  MaskColours() = default;
  /// From that key, or from `store`.
  explicit MaskColours(const Setting& listed);
  /// A map from the classes' names to their colours.
  Setting store() const;

  const std::vector<uint32_t>& colours() const { return colours_; }
  const std::vector<std::string>& names() const { return names_; }
  /// Of RGB pixels. Throws a `BadSample` for a colour that is not listed.
  Bitmap labels(const Bitmap& pixels) const;

 private:
  std::vector<uint32_t> colours_;
  std::vector<std::string> names_;
};

/// Whether RGB pixels have any colour but grey.
bool has_colours(const Bitmap& pixels);

/// Finds the classes in masks whose colours nobody has listed.
class ColourCensus {
 public:
  /// Throws an `InputError` once there are too many.
  void add(const Bitmap& pixels, const std::string& file);
  /// In rising order, so black is 0. Throws an `InputError` if one seems to be a blend of others.
  MaskColours finish() const;

 private:
  struct Sighting {
    std::string file;
    bool fills_an_area = false;
  };
  std::map<uint32_t, Sighting> seen_;
};

}  // namespace tutti

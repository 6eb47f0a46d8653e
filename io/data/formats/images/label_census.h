#pragma once

// Collects the labels of all the masks of a set, and refuses masks that cannot mean what their
// numbers would say.

#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/options/setting.h"
#include "io/data/image/image.h"

namespace tutti {

class LabelCensus {
 public:
  void add(const Bitmap& mask, const Image::Header& header, int64_t sample,
           const std::string& name);
  /// Takes the settings of the format `image_pairs`.
  void check(const Setting& settings) const;

  /// For each label, the first sample that has it.
  const std::map<int64_t, int64_t>& first_samples() const { return firsts_; }
  /// Of those labels in their order, if a palette shows each.
  std::vector<int64_t> colours() const;

 private:
  struct Extent {
    int64_t pixels = 0;
    int64_t inner = 0;  ///< Those with the same label above and to the left.
  };

  void see_colour(int64_t own, uint32_t colour, const std::string& name);
  std::optional<int64_t> blended_level() const;

  // The first of each, with its file.
  std::map<uint32_t, std::pair<int64_t, std::string>> labels_;
  std::map<int64_t, std::pair<uint32_t, std::string>> colours_;
  std::string conflict_;
  std::map<int64_t, int64_t> firsts_;
  std::set<int64_t> whites_;  ///< The labels that were the greatest that their files could hold.
  std::set<int64_t> greys_;
  std::map<int64_t, Extent> extents_;  ///< Of the levels of grey masks.
  bool has_several_in_one_ = false;    ///< Whether any mask has two labels besides 0.
};

}  // namespace tutti

#include "io/data/formats/images/label_census.h"

#include <fmt/core.h>

namespace tutti {

void LabelCensus::add(const Bitmap& mask, const Image::Header& header, int64_t sample,
                      const std::string& name) {
  // A palette's indices are labels, however few bits they take.
  const int stored_bits = header.is_grey ? header.bits : std::max(header.bits, 8);
  const auto width = static_cast<size_t>(mask.region.width);
  std::vector<Extent> extents(size_t{1} << mask.bits);
  mask.visit([&](auto levels) {
    for (size_t place = 0; place < levels.size(); ++place) {
      const auto level = levels[place];
      ++extents[level].pixels;
      if (place >= width && levels[place - 1] == level && levels[place - width] == level)
        ++extents[level].inner;
    }
  });
  int objects = 0;
  for (int64_t own = 0; own < std::ssize(extents); ++own) {
    if (extents[own].pixels == 0) continue;
    firsts_.try_emplace(own, sample);
    if (own > 0) (own == (1 << stored_bits) - 1 ? whites_ : greys_).insert(own);
    if (own > 0 && ++objects > 1) has_several_in_one_ = true;
    if (own < std::ssize(header.palette)) see_colour(own, header.palette[own], name);
    if (!header.palette.empty()) continue;
    extents_[own].pixels += extents[own].pixels;
    extents_[own].inner += extents[own].inner;
  }
}

std::vector<int64_t> LabelCensus::colours() const {
  std::vector<int64_t> shown;
  if (colours_.size() != firsts_.size()) return shown;
  for (const auto& [label, first] : colours_) shown.push_back(first.first);
  return shown;
}

// An editor that makes a palette for each file gives a colour several labels, or the reverse.
void LabelCensus::see_colour(int64_t own, uint32_t colour, const std::string& name) {
  const auto& [label, label_file] = labels_.try_emplace(colour, own, name).first->second;
  const auto& [shown, shown_file] = colours_.try_emplace(own, colour, name).first->second;
  if (!conflict_.empty()) return;
  if (label != own && label_file != name) {
    conflict_ = fmt::format("the colour #{:06x} is the label {} in {}, and {} in {}", colour, label,
                            label_file, own, name);
  } else if (shown != colour) {
    conflict_ = fmt::format("the label {} is the colour #{:06x} in {}, and #{:06x} in {}", own,
                            shown, shown_file, colour, name);
  }
}

// A smooth resize leaves more levels along edges than there are classes, but on few pixels. Thin
// classes, such as cracks, have small numbers.
std::optional<int64_t> LabelCensus::blended_level() const {
  constexpr int64_t kMostThinClass = 32;
  std::vector<int64_t> thin;
  int64_t solid = 0;
  int64_t surplus = 0;  // Of the solid levels' pixels.
  for (const auto& [level, extent] : extents_) {
    const bool is_solid = 4 * extent.inner >= extent.pixels;
    solid += is_solid ? 1 : 0;
    surplus += is_solid ? extent.pixels : -extent.pixels;
    if (!is_solid && level > kMostThinClass && !whites_.contains(level)) thin.push_back(level);
  }
  if (thin.size() < 2 || std::ssize(thin) < solid || surplus <= 0) return std::nullopt;
  return thin[thin.size() / 2];
}

void LabelCensus::check(const Setting& settings) const {
  const Setting& threshold = settings["mask_threshold"];
  if (!conflict_.empty()) {
    settings["masks"].reject(
        fmt::format("{}; a label is a place in the palette, so save all the masks with one "
                    "palette, or list the classes' colours in 'mask_colors'",
                    conflict_));
  }
  if (!threshold.is_null()) {
    if (threshold.integer() > 0 && !firsts_.empty() && !firsts_.contains(1))
      threshold.reject(
          "no pixel of any mask is above it; set it to 0 if the masks hold small labels");
    return;
  }
  if (greys_.empty() && whites_.size() > 1) {
    threshold.reject(
        fmt::format("the masks are black and white at different bit depths, so white would be "
                    "both the label {} and {}; set it to 127",
                    *whites_.begin(), *whites_.rbegin()));
  }
  if (greys_ == std::set<int64_t>{1} && !whites_.empty() && !has_several_in_one_) {
    threshold.reject(
        fmt::format("some masks have the label 1 and others {}, but none has both; set it to 0 if "
                    "they mean the same, or else list the classes' greys in 'mask_colors'",
                    *whites_.rbegin()));
  }
  if (const std::optional<int64_t> level = blended_level()) {
    threshold.reject(fmt::format(
        "the masks have {} levels, and most, such as {}, lie only along edges, as after "
        "a smooth resize; set it to 127 if they are black and white, or else resize "
        "them to the nearest pixel, or list the classes' greys in 'mask_colors'",
        extents_.size(), *level));
  }
}

}  // namespace tutti

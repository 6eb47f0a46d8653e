#include "io/data/formats/images/mask_colours.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/base/error.h"
#include "io/data/image/channels.h"

namespace tutti {
namespace {

constexpr size_t kMostColours = 256;
constexpr const char* kAdviceOnBlends =
    "save the masks without antialiasing or lossy compression, or list the classes' colours in "
    "'mask_colors'";

std::string in_hex(uint32_t colour) { return fmt::format("#{:06x}", colour); }

uint32_t colour_at(const Bitmap& pixels, size_t place) {
  const uint8_t* levels = &pixels.pixels[3 * place];
  return packed_colour(levels[0], levels[1], levels[2]);
}

uint32_t parse_colour(const Setting& given) {
  if (given.kind() == Setting::Kind::list) {
    const std::vector<int64_t> levels = given.integers();
    return packed_colour(levels.at(0), levels.at(1), levels.at(2));
  }
  const std::string& text = given.text();
  const char* end = text.data() + text.size();
  uint32_t colour = 0;
  if (text.size() != 7 || text[0] != '#' || std::from_chars(&text[1], end, colour, 16).ptr != end)
    given.reject_as_not("a colour such as '#ff8000' or [255, 128, 0]");
  return colour;
}

}  // namespace

Option mask_colours_option() {
  using namespace option;  // Every line here is a declaration.
  const Option colour = either(
      {}, {}, {text(), list({}, {}, integer().at_least(0).at_most(255)).at_least(3).at_most(3)});
  return either("mask_colors",
                "The colour of each class, in order or by its name. By default, those that the "
                "masks have.",
                {list({}, {}, colour).at_least(2).at_most(kMostColours),
                 named({}, {}, colour).at_least(2).at_most(kMostColours)})
      .defaults_to(nullptr);
}

MaskColours::MaskColours(const Setting& listed) : names_(listed.keys()) {
  for (const Setting& given : listed.items()) {
    const uint32_t colour = parse_colour(given);
    if (std::ranges::count(colours_, colour) > 0) given.reject("two classes have this colour");
    colours_.push_back(colour);
    if (listed.keys().empty()) names_.push_back(in_hex(colour));
  }
}

Setting MaskColours::store() const {
  Setting stored = Setting::map();
  for (size_t i = 0; i < names_.size(); ++i) stored.set(names_[i], in_hex(colours_[i]));
  return stored;
}

Bitmap MaskColours::labels(const Bitmap& pixels) const {
  Bitmap labels{pixels.region, 1, std::vector<uint8_t>(pixels.pixels.size() / 3)};
  size_t label = 0;
  for (size_t place = 0; place < labels.pixels.size(); ++place) {
    const uint32_t colour = colour_at(pixels, place);
    if (colour != colours_[label]) label = std::ranges::find(colours_, colour) - colours_.begin();
    if (label == colours_.size()) {
      throw BadSample(
          fmt::format("the colour {} at x {}, y {} is no class's; mend it, or add it to the "
                      "training set's 'mask_colors'",
                      in_hex(colour), place % pixels.region.width, place / pixels.region.width));
    }
    labels.pixels[place] = label;
  }
  return labels;
}

bool has_colours(const Bitmap& pixels) {
  for (size_t place = 0; place < pixels.pixels.size() / 3; ++place) {
    if (!is_grey_colour(colour_at(pixels, place))) return true;
  }
  return false;
}

void ColourCensus::add(const Bitmap& pixels, const std::string& file) {
  const auto width = static_cast<size_t>(pixels.region.width);
  auto own = seen_.end();
  for (size_t place = 0; place < pixels.pixels.size() / 3; ++place) {
    const uint32_t colour = colour_at(pixels, place);
    if (own == seen_.end() || own->first != colour)
      own = seen_.try_emplace(colour, Sighting{file}).first;
    if (seen_.size() > kMostColours)
      throw InputError(fmt::format("{}: the masks have over {} colours; {}", file, kMostColours,
                                   kAdviceOnBlends));
    if (own->second.fills_an_area || place < width || place % width == 0) continue;
    own->second.fills_an_area = colour_at(pixels, place - 1) == colour &&
                                colour_at(pixels, place - width) == colour &&
                                colour_at(pixels, place - width - 1) == colour;
  }
}

MaskColours ColourCensus::finish() const {
  std::vector<Setting> colours;
  for (const auto& [colour, sighting] : seen_) {
    if (!sighting.fills_an_area) {
      throw InputError(fmt::format(
          "{}: the colour {} fills no 2x2 pixels of any mask, so it may be the blur of an edge; {}",
          sighting.file, in_hex(colour), kAdviceOnBlends));
    }
    colours.emplace_back(in_hex(colour));
  }
  return MaskColours(Setting::list(std::move(colours)));
}

}  // namespace tutti

#include "io/data/preparation.h"

#include <fmt/core.h>

#include "io/data/setting_json.h"

namespace tutti {
namespace {

constexpr int kVersion = 1;

}  // namespace

std::string to_json(const Preparation& preparation) {
  return to_json(Setting::map({{"version", kVersion},
                               {"format", preparation.format},
                               {"image_shape", list_of(preparation.image_shape)},
                               {"transforms", preparation.transforms},
                               {"classes", list_of(preparation.class_names)},
                               {"target_mean", list_of(preparation.target_scale.means)},
                               {"target_std", list_of(preparation.target_scale.deviations)},
                               {"fitted", preparation.fitted}}));
}

Preparation parse_preparation(std::string_view json, const std::string& source) {
  const Setting stored = parse_setting(json, source);
  if (stored["version"].integer() > kVersion) {
    stored.origin().reject(fmt::format(
        "it records how its data was prepared in version {}, and this tutti reads up to {}; use "
        "the newer tutti that wrote it",
        stored["version"].integer(), kVersion));
  }
  Preparation preparation{
      .format = stored["format"].text(),
      .fitted = stored["fitted"],
      .image_shape = stored["image_shape"].integers(),
      .transforms = stored["transforms"],
      .class_names = texts_of(stored["classes"]),
      .target_scale = {stored["target_mean"].reals(), stored["target_std"].reals()}};
  const Shape& image = preparation.image_shape;
  const Scale& scale = preparation.target_scale;
  if ((!image.empty() && image.size() != 3) || scale.means.size() != scale.deviations.size())
    stored.origin().reject("its record of how its data was prepared is damaged");
  return preparation;
}

}  // namespace tutti

#include "io/data/dataset/preparation.h"

#include <fmt/core.h>

#include "io/data/dataset/setting_json.h"

namespace tutti {

std::vector<std::string> target_columns(const Preparation& preparation) {
  std::vector<std::string> names;
  if (const Setting* columns = preparation.fitted.find("columns")) {
    for (const Setting& target : (*columns)["targets"].items())
      names.push_back(target["name"].text());
  }
  return names;
}

std::vector<std::string> names_of_outputs(const Preparation& preparation) {
  std::vector<std::string> columns = target_columns(preparation);
  return columns.size() > 1 ? columns : preparation.class_names;
}

std::string to_json(const Preparation& preparation) {
  std::vector<Setting> spellings;
  for (const auto& [number, text] : preparation.class_spellings)
    spellings.push_back(Setting::list({number, text}));
  Setting stored = Setting::map({{"version", preparation.version},
                                 {"format", preparation.format},
                                 {"image_shape", list_of(preparation.image_shape)},
                                 {"image_bits", preparation.image_bits},
                                 {"ignores_alpha", preparation.ignores_alpha},
                                 {"transforms", preparation.transforms},
                                 {"classes", list_of(preparation.class_names)},
                                 {"class_spellings", Setting::list(std::move(spellings))},
                                 {"target_mean", list_of(preparation.target_scale.means)},
                                 {"target_std", list_of(preparation.target_scale.deviations)},
                                 {"fitted", preparation.fitted}});
  if (!preparation.output_forms.is_null()) stored.set("output_forms", preparation.output_forms);
  if (preparation.map_height_axis) stored.set("map_height_axis", *preparation.map_height_axis);
  if (!preparation.some_labels.empty()) stored.set("some_labels", list_of(preparation.some_labels));
  std::vector<Setting> splits;
  for (const auto& [content, choice, path] : preparation.splits)
    splits.push_back(Setting::map({{"content", content}, {"choice", choice}, {"path", path}}));
  if (!splits.empty()) stored.set("splits", Setting::list(std::move(splits)));
  return to_json(stored);
}

Preparation parse_preparation(std::string_view json, const std::string& source) {
  const Setting stored = parse_setting(json, source);
  if (stored["version"].integer() > kPreparationVersion) {
    stored.origin().reject(fmt::format(
        "it records how its data was prepared in version {}, and this tutti reads up to {}; use "
        "the newer tutti that wrote it",
        stored["version"].integer(), kPreparationVersion));
  }
  Preparation preparation{
      .format = stored["format"].text(),
      .fitted = stored["fitted"],
      .image_shape = stored["image_shape"].integers(),
      .transforms = stored["transforms"],
      .class_names = texts_of(stored["classes"]),
      .target_scale = {stored["target_mean"].reals(), stored["target_std"].reals()},
      .ignores_alpha = true,
      .version = static_cast<int>(stored["version"].integer())};
  if (preparation.version > 1) {
    preparation.image_bits = stored["image_bits"].is("16") ? 16 : 8;
    preparation.ignores_alpha = stored["ignores_alpha"].flag();
    for (const Setting& pair : stored["class_spellings"].items()) {
      if (pair.items().size() != 2) pair.reject_as_not("a class and its spelling");
      preparation.class_spellings[pair.items()[0].integer()] = pair.items()[1].text();
    }
  }
  if (const Setting* forms = stored.find("output_forms")) preparation.output_forms = *forms;
  if (const Setting* axis = stored.find("map_height_axis"))
    preparation.map_height_axis = static_cast<int>(axis->integer());
  if (const Setting* labels = stored.find("some_labels"))
    preparation.some_labels = labels->integers();
  if (const Setting* splits = stored.find("splits")) {
    for (const Setting& split : splits->items())
      preparation.splits.push_back(
          {split["content"].text(), split["choice"].text(), split["path"].text()});
  }
  const Shape& image = preparation.image_shape;
  const Scale& scale = preparation.target_scale;
  if ((!image.empty() && image.size() != 3) || scale.means.size() != scale.deviations.size())
    stored.origin().reject("its record of how its data was prepared is damaged");
  return preparation;
}

}  // namespace tutti

#include "launch/init/table_starter.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/data/dataset/setting_json.h"
#include "io/data/formats/tables/table_columns.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/formats/tables/table_images.h"
#include "io/data/formats/tables/table_survey.h"
#include "launch/config/yaml.h"

namespace tutti {
namespace {

/// The top of a source's first file.
struct TableTop {
  explicit TableTop(const Setting& source)
      : settings(resolve(option::component({}, {}, data_formats()), source)),
        files(settings["path"], table_converter(settings)),
        tables(files, settings),
        layout(with_late_values(tables[0].find_layout(columns_named_in(settings)), tables,
                                settings)) {}

  std::vector<std::string> names_of(const std::vector<size_t>& places) const {
    std::vector<std::string> names;
    for (const size_t place : places) names.emplace_back(layout.header[place]);
    return names;
  }

  bool holds_images(size_t place) const {
    constexpr size_t kProbes = 8;
    const auto is_image = [&](const Cells& row) {
      if (holds_bytes(row[place])) return Image::recognizes(tables.bytes_of(0, row[place]));
      const Setting& given = settings["image_root"];
      const auto root =
          given.is_null() ? find_image_folder(files.path(0), row[place]) : given.path();
      try {
        return root &&
               has_image_extension(find_image(files.path(0).parent_path() / *root, row[place]));
      } catch (const BadSample&) {
        return false;
      }
    };
    const std::span rows =
        std::span(layout.first_rows).first(std::min(layout.first_rows.size(), kProbes));
    return 2 * std::ranges::count_if(rows, is_image) > std::ssize(rows) &&
           !ColumnSurvey(layout, place).repeats();
  }

  /// Row numbers, ids, names and addresses.
  std::vector<std::string> identifiers() const {
    const std::vector<size_t> features = places_of_features(settings, layout);
    // A quantity may well depend on a count, such as of days. A class does only if the rows are
    // sorted.
    const std::vector<std::string> targets = texts_of(settings["target"]);
    const bool has_classes =
        targets.size() == 1 && ColumnSurvey(layout, layout.place_of(targets[0])).repeats();
    std::vector<size_t> places = features;
    std::erase_if(places, [&](size_t place) {
      const ColumnSurvey survey(layout, place);
      const bool numbers_rows = has_classes && place == tables[0].first_column() &&
                                features.size() > 1 && survey.counts_rows();
      const auto is_it = [&](const std::string& name) { return layout.place_of(name) == place; };
      return std::ranges::any_of(texts_of(settings["categorical"]), is_it) ||
             !(numbers_rows ||
               (layout.traits_of(place).is_category && survey.is_all_numbers() &&
                survey.is_identifying_codes()) ||
               survey.is_identifying_numbers() || survey.is_identifying_words());
    });
    return names_of(places);
  }

  Setting settings;
  StreamedFiles files;
  TableFiles tables;
  CsvLayout layout;
};

std::string fault_with(Setting source, std::span<const std::string> features) {
  source.set("features", Setting::list({features.begin(), features.end()}));
  try {
    data_formats().create(source, {});
    return {};
  } catch (const InputError& fault) {
    return fault.what();
  }
}

/// By bisection, so that a wide table is not read once for each column.
void find_doubts(const Setting& source, std::span<const std::string> features,
                 const std::string& fault, std::vector<std::string>& doubts) {
  constexpr size_t kMostDoubts = 20;
  if (fault.empty() || doubts.size() >= kMostDoubts) return;
  if (std::ranges::count(doubts, fault) == 0) doubts.push_back(fault);
  if (features.size() < 2) return;
  const std::span left = features.first(features.size() / 2);
  const std::span right = features.subspan(left.size());
  const std::string of_left = fault_with(source, left);
  const std::string of_right = fault_with(source, right);
  if (of_left == of_right) return;  // It is the target's, or the file's.
  find_doubts(source, left, of_left, doubts);
  find_doubts(source, right, of_right, doubts);
}

}  // namespace

void add_columns(Setting& source, const std::string& key, const std::vector<std::string>& added) {
  const Setting* given = source.find(key);
  std::vector<std::string> names = given == nullptr ? std::vector<std::string>() : texts_of(*given);
  names.insert(names.end(), added.begin(), added.end());
  source.set(key, list_of(names));
}

std::string describe_columns(Setting& source) {
  const TableTop top(source);
  const Setting& settings = top.settings;
  std::string comments;
  if (const std::vector<std::string> targets = texts_of(settings["target"]);
      targets.size() == 1 && settings["label_separator"].is_null() &&
      std::ranges::count(texts_of(settings["categorical"]), targets[0]) == 0) {
    const size_t place = top.layout.place_of(targets[0]);
    const ColumnSurvey survey(top.layout, place);
    if (survey.is_padded_codes() ||
        (top.layout.traits_of(place).is_category && survey.is_all_numbers())) {
      add_columns(source, "categorical", targets);
    } else if (const std::optional<char> separator =
                   survey.is_lists_of_words() ? std::nullopt : survey.label_separator()) {
      source.set("label_separator", std::string(1, *separator));
      comments +=
          "  # The target seems to be a set of labels. If each cell is one class, run init with "
          "--set categorical=COLUMN.\n";
    }
  }
  if (!settings["features"].is_null() || !settings["text"].is_null() ||
      !settings["image"].is_null())
    return comments;
  for (const size_t place : places_of_features(settings, top.layout)) {
    if (!top.holds_images(place)) continue;
    source.set("image", std::string(top.layout.header[place]));
    if (places_of_features(settings, top.layout).size() == 1) return comments;
    return comments + "  # Beside the images, the model takes only the columns in 'features'.\n";
  }
  const std::vector<std::string> identifiers = top.identifiers();
  if (identifiers.empty()) return comments;
  add_columns(source, "drop", identifiers);
  return comments +
         fmt::format(
             "  # {} seem to be ids, or texts or lists that never repeat, so 'drop' lists them.\n",
             to_yaml_line(list_of(identifiers)));
}

bool has_target(const Setting& source) {
  try {
    const TableTop top(Setting::map({{"format", source["format"]}, {"path", source["path"]}}));
    return std::ranges::none_of(texts_of(source["target"]), [&](const std::string& name) {
      return top.layout.names.find(name).empty();
    });
  } catch (const InputError&) {
    return true;  // It needs more of the source's keys, or opening it will say what is wrong.
  }
}

std::vector<std::string> doubts_about(const Setting& source, const std::string& first_doubt) {
  const TableTop top(source);
  std::vector<std::string> doubts;
  find_doubts(source, top.names_of(places_of_features(top.settings, top.layout)), first_doubt,
              doubts);
  return doubts;
}

}  // namespace tutti

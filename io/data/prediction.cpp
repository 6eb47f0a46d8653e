#include "io/data/prediction.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string.hpp>

#include "io/data/dataset/dataset_views.h"
#include "io/data/formats/images/image_dataset.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/recorded_preparation.h"
#include "io/data/transforms/built_in.h"
#include "io/files/file.h"

namespace tutti {
namespace {

/// Whether a model that was trained on a table takes one text and nothing else.
bool takes_one_text(const Preparation& preparation) {
  if (!is_table_format(preparation.format)) return false;
  const Setting& columns = preparation.fitted["columns"];
  return columns["features"].items().empty() && columns["texts"].items().size() == 1;
}

/// Whether a file begins with a header that names the model's one text.
bool has_header(const Preparation& preparation, const std::filesystem::path& file) {
  constexpr size_t kLongestHeader = 1 << 16;
  std::error_code absent;
  const std::string start = is_regular_file(file, absent) ? read_file(file, kLongestHeader) : "";
  std::string_view rest = start;
  std::vector<std::string> cells;
  boost::algorithm::split(cells, take_line(rest), boost::algorithm::is_any_of("\t,;|\""));
  return std::ranges::count(cells, preparation.fitted["columns"]["texts"].items()[0].text()) > 0;
}

std::string format_of(const Preparation& preparation, const std::filesystem::path& file) {
  if (has_extension(file, ".npy")) return "npy";
  if (preparation.format == "lines" && table_format_of(file) && !has_extension(file, ".tsv")) {
    throw InputError(
        fmt::format("{} is a table, and the model was trained on lines; give a .txt file with a "
                    "text on each line",
                    file.string()));
  }
  if (!is_table_format(preparation.format)) return preparation.format;
  if (takes_one_text(preparation) && has_extension(file, ".txt"))
    return has_header(preparation, file) ? "csv" : "lines";
  return table_format_of(file).value_or(preparation.format);
}

/// The others were fitted in training, and cannot change.
void require_keys_of_a_table(const Setting& given, const std::string& format) {
  constexpr std::array kKeys{"separator", "decimal",  "header",     "skip_lines",
                             "quotes",    "encoding", "date_order", "image_root"};
  for (const std::string& key : given.keys()) {
    if (!is_table_format(format) || std::ranges::count(kKeys, key) == 0)
      throw InputError(fmt::format("--set takes a table's {}, and not '{}' for these files",
                                   fmt::join(kKeys, ", "), key));
  }
}

/// The settings that read files to predict on, other than images.
Setting source_of(const Preparation& preparation, const std::vector<std::filesystem::path>& files) {
  std::vector<Setting> paths;
  for (const auto& file : files) paths.push_back(Setting::from_path(absolute(file)));
  const std::string format = format_of(preparation, files.front());
  for (const auto& file : files) {
    if (format_of(preparation, file) == format) continue;
    throw InputError(fmt::format("{} and {} are of different kinds; predict on each by itself",
                                 files.front().string(), file.string()));
  }
  if (format == "npy" || format == "npz") {
    if (files.size() > 1) throw InputError("give one file, whose arrays hold all the samples");
    return Setting::map({{"format", format}, {format == "npy" ? "inputs" : "path", paths.front()}});
  }
  if (preparation.fitted.is_null() || format == "text") {
    throw InputError(fmt::format(
        "the model was trained on the format '{}', which has no raw samples; give a .npy array",
        format));
  }
  const Setting* kept = preparation.fitted.find("settings");
  Setting source = kept != nullptr && format == preparation.format ? *kept : Setting::map();
  source.set("format", format);
  source.set("path", Setting::list(std::move(paths)));
  return source;
}

}  // namespace

Pipeline prediction_pipeline(const Preparation& preparation,
                             const std::vector<std::filesystem::path>& files, const Setting& given,
                             OnError on_error, Indexes* indexes) {
  require_keys_of_a_table(given, format_of(preparation, files.front()));
  const Setting steps = recorded_transforms(preparation);
  const bool is_array =
      has_extension(files.front(), ".npy") || has_extension(files.front(), ".npz");
  const bool is_table = is_table_format(preparation.format) && table_format_of(files.front());
  if (!preparation.image_shape.empty() && !is_array && !is_table)
    return {open_image_files(files, preparation), steps, std::nullopt, on_error,
            preparation.version};

  Setting source = source_of(preparation, files);
  for (const std::string& key : given.keys()) source.set(key, given[key]);
  Preparation followed = preparation;
  if (source["format"].is("lines")) followed.format = "lines";
  const Opening opening{.preparation = &followed,
                        .reads_targets = false,
                        .skips_bad_samples = on_error == OnError::skip,
                        .indexes = indexes,
                        .wants_float64 = preparation.version > 1 && begins_by_normalizing(steps),
                        .version = preparation.version};
  std::shared_ptr<const Dataset> dataset = data_formats().create(source, opening);
  if (!preparation.image_shape.empty()) dataset = as_pixels(dataset);
  return {dataset, steps, std::nullopt, on_error, preparation.version};
}

}  // namespace tutti

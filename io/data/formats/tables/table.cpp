// `csv`, `parquet` and `jsonl`: a table with a sample in each row.

#include <algorithm>
#include <utility>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/images/image_files.h"
#include "io/data/formats/tables/feature_scale.h"
#include "io/data/formats/tables/row_dataset.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/formats/tables/table_images.h"
#include "io/data/formats/tables/table_record.h"
#include "io/data/formats/tables/table_scan.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

/// The target if it has labels between separators, or else an empty text.
std::string column_of_sets(const Setting& settings, const Opening& opening) {
  const std::vector<std::string> own = texts_of(settings["target"]);
  const Setting* trained = opening.fitted(settings);
  if (trained == nullptr) return own.empty() || settings["label_separator"].is_null() ? "" : own[0];
  const TableSchema schema = TableSchema::parse((*trained)["columns"]);
  if (!opening.reads_targets || !schema.is_multi_label() || schema.targets[0].separator.empty())
    return "";
  return own.size() == 1 ? own[0] : schema.targets[0].name;
}

class Table final : public RowDataset {
 public:
  Table(const Setting& settings, const Opening& opening)
      : RowDataset(settings["path"], table_converter(settings, column_of_sets(settings, opening))),
        tables_(source(), settings, opening.version),
        given_root_(given_image_root(settings)),
        coder_(settings, opening),
        conventions_(Setting::map()),
        is_for_prediction_(!opening.reads_targets) {
    for (const char* key : {"separator", "header", "quotes", "decimal"})
      conventions_.set(key, settings[key]);
    const auto stamp = [&] { return source().stamp() + to_json(coder_.fitted()); };
    set_index(opening.index(settings, stamp,
                            [&] { return scan_table(*this, tables_, coder_, settings, opening); }));
    const Setting& facts = index().facts;
    schema_ = TableSchema::parse(facts["schema"]);
    for (const Setting& file : facts["files"].items())
      bindings_.push_back(TableBinding::parse(file));
    const bool has_codes = schema_.has_labels() && schema_.targets[0].is_numeric;
    classes_ = Classes(texts_of(facts["labels"]),
                       has_codes ? Classes::Numerals::codes : Classes::numerals(opening),
                       schema_.has_labels() && schema_.targets[0].is_text);

    coder_.fit(index().columns[kLengthColumn],
               [this](int64_t sample) { return locate(sample, 0); });

    if (schema_.image) {
      images_.emplace(
          *this, [this](int64_t sample, int64_t limit) { return image_file(sample, limit); },
          settings, opening);
      fields_.push_back(images_->fields().front());
    }
    add_feature_fields(schema_.image ? Opening() : opening);
    if (!schema_.texts.empty()) std::ranges::move(coder_.fields(), std::back_inserter(fields_));
    if (!schema_.targets.empty()) fields_.push_back(target_field());
    if (const Setting* trained = opening.fitted(settings)) {
      if (const Setting* stored = trained->find("feature_scale"))
        feature_scale_ = FeatureScale(*stored);
    } else if (opening.standardizes && schema_.image && !schema_.features.empty()) {
      feature_scale_ =
          FeatureScale(fields_[1], size(), opening, [this](int64_t sample, double* out) {
            Cells cells;
            const TableRecord record = record_of(sample, row(index(), sample), cells);
            record.require_all_cells();
            record.write_features(out, remedy_for_missing(is_for_prediction_));
          });
    }
  }

  const Fields& fields() const override { return fields_; }
  int64_t padded_length(int64_t sample) const override {
    return coder_.padded_length(index().columns[kLengthColumn][sample]);
  }
  int64_t token_count(int64_t sample) const override {
    if (!fields().front().is_padded) return 0;
    return std::min(index().columns[kLengthColumn][sample], padded_length(sample));
  }
  Remarks remarks() const override {
    Remarks all = RowDataset::remarks();
    all.insert(all.end(), coder_.remarks().begin(), coder_.remarks().end());
    return all;
  }
  std::optional<std::string_view> label_text(int64_t sample) const override {
    if (!schema_.has_labels()) return std::nullopt;
    return classes_.text(index().columns[kLabelColumn][sample]);
  }
  std::vector<Substitution> substitutions(int64_t sample) const override {
    Cells cells;
    return record_of(sample, row(index(), sample), cells).substitutions();
  }
  Image image(int64_t sample, size_t field) const override {
    return images_.value().image(sample, field);
  }
  FileList files() const override {
    if (index().text.empty()) return RowDataset::files();
    const auto tables = static_cast<int64_t>(source().count());
    const auto path = [=, this](int64_t file) {
      return file < tables ? source().path(file) : image_path(file - tables);
    };
    return {tables + size(), path,
            [=](int64_t file) { return file >= tables && is_bad_image_file(path(file)); }};
  }
  ColumnReader column(const std::string& name) const override {
    std::vector<size_t> places;
    for (size_t file = 0; file < source().count(); ++file) {
      std::vector<std::string> wanted = schema_.names();
      wanted.push_back(name);
      places.push_back(tables_[file].find_layout(wanted).place_of(name));
    }
    return [this, name, places](int64_t sample) {
      Cells cells;
      record_of(sample, row(index(), sample), cells);
      const size_t file = file_of(index(), sample);
      const std::string_view cell =
          bindings_[file].keeps_blanks ? cells.with_blanks(places[file]) : cells[places[file]];
      if (!unicode::is_valid(cell))
        throw InputError(
            fmt::format("{}: column {} is not text in UTF-8", locate(sample, 0), excerpt(name)));
      return std::string(cell);
    };
  }
  Setting fitted() const override {
    Setting all = Setting::map({{"columns", index().facts["schema"]},
                                {"whole", !index().facts["classes"].is_null()},
                                {"settings", conventions_},
                                {"text", coder_.fitted()}});
    if (const Setting* marks = index().facts.find("number_marks")) all.set("number_marks", *marks);
    if (const Setting scale = feature_scale_.store(); !scale.is_null())
      all.set("feature_scale", scale);
    return all;
  }

 private:
  std::string place(size_t file, int64_t number) const override {
    return tables_.place(file, number);
  }

  void add_feature_fields(const Opening& opening) {
    int64_t width = 0;
    std::vector<int64_t> periodic;
    Field rows{.name = kCategoriesField, .type = {DType::int64, {0}}};
    for (const TableColumn& column : schema_.features) {
      const int64_t first = std::exchange(width, width + column.width());
      // A date begins with its trend.
      for (int64_t i = first + (column.has_dates ? 1 : 0);
           (column.has_dates || column.has_times) && i < width; ++i)
        periodic.push_back(i);
      if (!column.first_embedding) continue;
      ++rows.type.shape[0];
      rows.classes = *column.first_embedding + std::ssize(column.categories);
    }
    const bool is_alone = schema_.texts.empty() && !schema_.image;
    if (!schema_.features.empty()) {
      fields_.push_back(dense_field(is_alone ? "input" : "features", width, opening));
      if (opening.version > 1) fields_.back().periodic = std::move(periodic);
    }
    if (rows.classes) fields_.push_back(rows);
  }

  /// The table itself, if that holds the image.
  std::filesystem::path image_path(int64_t sample) const {
    const size_t file = file_of(index(), sample);
    const int64_t name = index().columns[kImageColumn][sample];
    if (name < 0) return source().path(file);
    return image_root(file) / &index().text[name];
  }

  std::filesystem::path image_root(size_t file) const {
    return given_root_.value_or(source().path(file).parent_path() /
                                index().facts["image_folders"].items()[file].text());
  }

  std::string image_file(int64_t sample, int64_t limit) const {
    if (index().columns[kImageColumn][sample] >= 0)
      return read_image_file(image_path(sample), limit);
    Cells cells;
    const TableRecord record = record_of(sample, row(index(), sample), cells);
    record.require_all_cells();
    const size_t file = file_of(index(), sample);
    if (holds_bytes(record.image())) return tables_.bytes_of(file, record.image());
    const std::filesystem::path root = image_root(file);
    return read_image_file(root / find_image(root, record.image()), limit);
  }

  Field target_field() const {
    if (schema_.is_multi_label()) {
      const TableColumn& labels = schema_.targets[0];
      return {.name = "target",
              .role = Field::Role::target,
              .type = {DType::float32, {labels.width()}},
              .classes = 2,
              .class_names = labels.category_names()};
    }
    if (schema_.has_labels()) return classes_.field();
    Field target = numeric_target(index().facts["classes"], index().facts["spellings"]);
    if (schema_.targets.size() > 1) target.type.shape = {std::ssize(schema_.targets)};
    target.scale = {index().facts["means"].reals(), index().facts["deviations"].reals()};
    return target;
  }

  TableRecord record_of(int64_t sample, std::string_view text, Cells& cells) const {
    const TableBinding& file = bindings_[file_of(index(), sample)];
    parse_cells(text, file.dialect, cells);
    return {schema_, file, cells};
  }

  void write_features(const TableRecord& record, std::byte* out) const {
    const auto remedy = remedy_for_missing(is_for_prediction_);
    if (fields_[0].is_downcast)
      return record.write_features(reinterpret_cast<double*>(out), remedy);
    auto* features = reinterpret_cast<float*>(out);
    if (!schema_.image || !feature_scale_.is_fitted())
      return record.write_features(features, remedy);
    thread_local std::vector<double> exact;
    exact.resize(fields_[1].type.count());
    record.write_features(exact.data(), remedy);
    feature_scale_.apply(exact, features);
  }

  void read_row(int64_t sample, std::string_view text,
                std::span<std::byte* const> out) const override {
    thread_local Cells cells;
    const TableRecord record = record_of(sample, text, cells);
    record.require_all_cells();
    if (schema_.image) out = out.subspan(1);
    if (!schema_.features.empty()) {
      if (out[0] != nullptr) write_features(record, out[0]);
      out = out.subspan(1);
    }
    if (fields_.size() > 1 && fields_[1].name == kCategoriesField && out[0] != nullptr)
      record.write_embedding_rows(reinterpret_cast<int64_t*>(out[0]));
    if (!schema_.texts.empty())
      coder_.write(record.texts(), out.first(out.size() - (schema_.targets.empty() ? 0 : 1)));
    if (schema_.targets.empty() || out.back() == nullptr) return;
    if (schema_.is_multi_label())
      return record.write_target_labels(reinterpret_cast<float*>(out.back()));
    if (schema_.has_labels()) {
      record.label();
      return classes_.write(index().columns[kLabelColumn][sample], out.back());
    }
    const Scale& scale = fields_.back().scale;
    for (size_t i = 0; i < schema_.targets.size(); ++i) {
      double number = record.target_number(i);
      if (!scale.means.empty()) number = (number - scale.means.at(i)) / scale.deviations.at(i);
      write_target(fields_.back(), number, out.back() + (i * sizeof(float)));
    }
  }

  TableFiles tables_;
  std::optional<std::filesystem::path> given_root_;  ///< Of the images.
  std::optional<TableImages> images_;
  TextCoder coder_;
  Setting conventions_;  ///< What no file shows by itself, so prediction takes it over.
  bool is_for_prediction_;
  TableSchema schema_;
  std::vector<TableBinding> bindings_;  ///< Of each file.
  Classes classes_;
  FeatureScale feature_scale_;
  Fields fields_;
};

}  // namespace

void add_table_formats(DataFormats& formats) {
  const FormatTraits traits{
      .parses_samples = true, .is_table = true, .inherited_keys = {"header", "quotes", "decimal"}};
  for (const auto& [name, help] :
       {std::pair(
            "csv",
            "A table with commas, tabs or semicolons. `eval` takes its columns from `train`."),
        {"parquet", "A table in Parquet files."},
        {"jsonl", "A table with a JSON object for each row."}})
    formats.add({name, help, table_options(), traits}, construct<Table>);
}

}  // namespace tutti

#include <algorithm>
#include <map>
#include <utility>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/running_moments.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/tables/csv_record.h"
#include "io/data/formats/tables/csv_survey.h"
#include "io/data/formats/tables/row_dataset.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

using Kind = CsvColumn::Kind;

constexpr size_t kMaxWords = 100;
constexpr size_t kMaxCategories = 100'000;
constexpr std::string_view kUnseen = "rows with a category that training did not see";

bool has_unseen_category(const CsvRecord& record) {
  return std::ranges::count(record.substitutions(), Substitution::Cause::unseen,
                            &Substitution::cause) > 0;
}

/// Labels that differ only in how they are typed would quietly become different classes.
void refuse_near_twins(const std::vector<std::string>& names, const std::string& column,
                       const Setting& settings) {
  std::map<std::string, std::string> seen;
  for (const std::string& name : names) {
    if (const auto [twin, is_new] = seen.emplace(unicode::folded(name), name); !is_new) {
      settings.reject(fmt::format(
          "column {} has both {} and {}; spell them alike, or list the column in 'categorical' if "
          "they do differ",
          excerpt(column), excerpt(twin->second), excerpt(name)));
    }
  }
}

class Csv final : public RowDataset {
 public:
  Csv(const Setting& settings, const Opening& opening)
      : RowDataset(settings["path"]),
        coder_(settings, opening),
        conventions_(Setting::map()),
        is_for_prediction_(!opening.reads_targets) {
    for (const char* key : {"separator", "header", "quotes", "decimal"})
      conventions_.set(key, settings[key]);
    const auto stamp = [&] { return source().stamp() + to_json(coder_.fitted()); };
    set_index(opening.index(settings, stamp, [&] { return scan(settings, opening); }));
    const Setting& facts = index().facts;
    schema_ = CsvSchema::parse(facts["schema"]);
    bindings_.clear();
    for (const Setting& file : facts["files"].items()) bindings_.push_back(CsvBinding::parse(file));
    const bool has_codes = schema_.has_labels() && schema_.targets[0].is_numeric;
    classes_ = Classes(texts_of(facts["labels"]),
                       has_codes ? Classes::Numerals::codes : Classes::numerals(opening));

    coder_.fit(index().columns[kLength], [this](int64_t sample) { return locate(sample, 0); });

    int64_t width = 0;
    for (const CsvColumn& column : schema_.features) width += column.width();
    if (!schema_.features.empty())
      fields_.push_back(dense_field(schema_.texts.empty() ? "input" : "features", width, opening));
    if (!schema_.texts.empty()) std::ranges::move(coder_.fields(), std::back_inserter(fields_));
    if (!schema_.targets.empty()) fields_.push_back(target_field());
  }

  const Fields& fields() const override { return fields_; }
  int64_t padded_length(int64_t sample) const override {
    return coder_.padded_length(index().columns[kLength][sample]);
  }
  int64_t token_count(int64_t sample) const override {
    if (!fields().front().is_padded) return 0;
    return std::min(index().columns[kLength][sample], padded_length(sample));
  }
  Remarks remarks() const override {
    Remarks all = RowDataset::remarks();
    all.insert(all.end(), coder_.remarks().begin(), coder_.remarks().end());
    return all;
  }
  std::optional<std::string_view> label_text(int64_t sample) const override {
    if (!schema_.has_labels()) return std::nullopt;
    return classes_.text(index().columns[kLabel][sample]);
  }
  std::vector<Substitution> substitutions(int64_t sample) const override {
    Cells cells;
    return record_of(sample, row(index(), sample), cells).substitutions();
  }
  Setting fitted() const override {
    return Setting::map({{"columns", index().facts["schema"]},
                         {"whole", !index().facts["classes"].is_null()},
                         {"settings", conventions_},
                         {"text", coder_.fitted()}});
  }

 private:
  static constexpr size_t kLabel = own_columns;
  static constexpr size_t kLength = own_columns + 1;

  /// What a pass over the rows finds out.
  struct Findings {
    LabelCollector labels;
    NumericTargets numbers;
    std::vector<bool> is_valid;
    std::string first_fault;
  };

  Field target_field() const {
    if (schema_.has_labels()) return classes_.field();
    Field target = numeric_target(index().facts["classes"], index().facts["spellings"]);
    if (schema_.targets.size() > 1) target.type.shape = {std::ssize(schema_.targets)};
    target.scale = {index().facts["means"].reals(), index().facts["deviations"].reals()};
    return target;
  }

  CsvRecord record_of(int64_t sample, std::string_view text, Cells& cells) const {
    const CsvBinding& file = bindings_[file_of(index(), sample)];
    parse_cells(text, file.dialect, cells);
    return {schema_, file, cells};
  }

  const char* remedy_for_missing() const {
    return is_for_prediction_ ? "fill it in, or add --on-error skip"
                              : "set 'missing' to mean, drop, or a number to put there";
  }

  void read_row(int64_t sample, std::string_view text,
                std::span<std::byte* const> out) const override {
    thread_local Cells cells;
    const CsvRecord record = record_of(sample, text, cells);
    record.require_all_cells();
    if (!schema_.features.empty()) {
      if (out[0] != nullptr && fields_[0].is_downcast) {
        record.write_features(reinterpret_cast<double*>(out[0]), remedy_for_missing());
      } else if (out[0] != nullptr) {
        record.write_features(reinterpret_cast<float*>(out[0]), remedy_for_missing());
      }
      out = out.subspan(1);
    }
    if (!schema_.texts.empty())
      coder_.write(record.texts(), out.first(out.size() - (schema_.targets.empty() ? 0 : 1)));
    if (schema_.targets.empty() || out.back() == nullptr) return;
    if (schema_.has_labels()) {
      record.label();
      return classes_.write(index().columns[kLabel][sample], out.back());
    }
    const Scale& scale = fields_.back().scale;
    for (size_t i = 0; i < schema_.targets.size(); ++i) {
      double number = record.target_number(i);
      if (!scale.means.empty()) number = (number - scale.means.at(i)) / scale.deviations.at(i);
      write_target(fields_.back(), number, out.back() + (i * sizeof(float)));
    }
  }

  /// Sets the schema, from the training set's or from the first file.
  CsvLayout begin_file(const CsvFile& table, size_t file, const Setting& settings,
                       const Opening& opening) {
    const Setting* trained = opening.fitted(settings);
    if (trained != nullptr && file == 0) {
      schema_ = CsvSchema::parse((*trained)["columns"]);
      if (!opening.reads_targets) schema_ = {schema_.features, schema_.texts};
      const std::vector<std::string> own = texts_of(settings["target"]);
      for (size_t i = 0; i < own.size() && own.size() == schema_.targets.size(); ++i)
        schema_.targets[i].name = own[i];
    }
    if (trained != nullptr || file > 0) return table.find_layout(schema_.names());
    CsvLayout layout = table.find_layout(columns_named_in(settings));
    schema_ = CsvSchema::choose(settings, layout, opening.version);
    return layout;
  }

  /// Why a row is no sample, or null if it is one.
  const char* cause_to_leave_out(const CsvRecord& record, bool has_initials,
                                 const Opening& opening) const {
    if (!record.has_all_cells()) return nullptr;
    if (record.lacks_a_target()) {
      // Among words, these may be classes as well as gaps.
      const std::string_view label = record.target(0);
      const bool is_doubtful =
          schema_.targets[0].kind == Kind::word &&
          (spells(label, "none") || label == "-" || (label == "NA" && has_initials));
      if (schema_.drops_missing || (opening.version > 1 && !is_doubtful))
        return "rows left out for lack of a target";
    }
    return schema_.drops_missing && record.lacks_an_input() ? "rows left out for a missing value"
                                                            : nullptr;
  }

  /// Whether a row of empty cells is one to predict on, and not a spreadsheet's spacing.
  bool takes_empty_rows() const {
    const auto is_required = [](const CsvColumn& column) {
      return column.kind == Kind::number && !column.fill;
    };
    return is_for_prediction_ && std::ranges::none_of(schema_.features, is_required);
  }

  void enter_row(const CsvRecord& record, Index& index, Findings& found) const {
    record.require_all_cells();
    record.write_features<float>(nullptr, remedy_for_missing());
    if (!schema_.texts.empty()) index.columns[kLength].back() = coder_.length(record.texts());
    if (schema_.has_labels()) {
      const std::string label = schema_.targets[0].is_numeric ? with_decimal_point(record.label())
                                                              : std::string(record.label());
      index.columns[kLabel].back() =
          found.labels.add(unicode::normalized(label, unicode::Form::nfc));
      return;
    }
    for (size_t i = 0; i < schema_.targets.size(); ++i)
      found.numbers.add(record.target_number(i), record.target(i));
  }

  void scan_file(size_t file, const Setting& settings, const Opening& opening, Index& index,
                 Findings& found) {
    const CsvFile table(source(), file, settings);
    CsvLayout layout = begin_file(table, file, settings, opening);
    layout.dialect.has_decimal_comma = table.has_decimal_comma(layout, schema_.names_of_numbers());
    const CsvBinding& binding = bindings_.emplace_back(
        CsvBinding::find(schema_, layout, source().path(file), opening.version));
    if (file > 0 && binding.width > bindings_[0].width) {
      tally(index.remarks, "files with columns that the first lacks, which are left out",
            source().path(file).native());
    }
    const bool has_initials =
        schema_.has_labels() && ColumnSurvey(layout, binding.places.back()).is_initials();
    const bool keeps_empty_rows = takes_empty_rows();
    const bool is_evaluated = opening.fitted(settings) != nullptr && !is_for_prediction_;
    bool is_first = true;
    TotalsWatch totals;
    table.for_each_row(layout, [&](const CsvRow& row) {
      const CsvRecord record(schema_, binding, row.cells);
      const auto where = [&] { return place(file, row.line); };
      if (row.is_empty() && !(keeps_empty_rows && record.has_all_cells())) {
        if (is_for_prediction_) tally(index.remarks, "empty rows passed over", where());
        return true;
      }
      if (!row.is_empty()) totals.see(row);
      if (const char* cause = cause_to_leave_out(record, has_initials, opening)) {
        tally(index.remarks, cause, where());
        return true;
      }
      if (std::exchange(is_first, false) && is_for_prediction_ && record.is_dashes())
        throw InputError(where() +
                         ": this looks like a row of units; remove it, or empty its cells");
      add_row(index, row.start, row.end, row.line);
      if (schema_.has_labels()) index.columns[kLabel].push_back(0);
      if (!schema_.texts.empty()) index.columns[kLength].push_back(0);
      found.is_valid.push_back(false);
      try {
        enter_row(record, index, found);
        found.is_valid.back() = true;
        if (is_evaluated && has_unseen_category(record)) tally(index.remarks, kUnseen, where());
      } catch (const BadSample& fault) {
        opening.tolerate(where(), fault);
        if (found.first_fault.empty())
          found.first_fault = fmt::format(": {}: {}", where(), fault.what());
      }
      return true;
    });
    if (totals.line())
      throw InputError(place(file, *totals.line()) +
                       ": this looks like a row of totals; remove it");
  }

  Index scan(const Setting& settings, const Opening& opening) {
    Index index{.columns = std::vector<std::vector<int64_t>>(kLength + 1)};
    Findings found;
    std::vector<Setting> stored;
    for (size_t file = 0; file < source().count(); ++file) {
      scan_file(file, settings, opening, index, found);
      stored.push_back(bindings_.back().store());
    }
    if (std::ranges::find(found.is_valid, true) == found.is_valid.end()) {
      settings["path"].reject(fmt::format(
          "there are no rows that can be used in {}{}{}", source().path(0).string(),
          source().count() > 1 ? " and the other files" : "",
          found.first_fault.empty() && !index.remarks.empty() ? "; " + to_string(index.remarks[0])
                                                              : found.first_fault));
    }

    const Setting* trained = opening.fitted(settings);
    const Scale scale = trained != nullptr ? opening.preparation->target_scale
                                           : fit(index, found.is_valid, settings, opening);
    if (trained == nullptr && schema_.has_labels() && schema_.targets[0].kind == Kind::word)
      refuse_near_twins(found.labels.texts(), schema_.targets[0].name, settings);
    Setting classes = found.numbers.classes();
    if (trained != nullptr && classes.is_null()) classes = INT32_MAX;
    const bool are_whole = trained != nullptr ? (*trained)["whole"].flag()
                                              : schema_.targets.size() == 1 && scale.means.empty();
    index.facts = Setting::map({{"schema", schema_.store()},
                                {"files", Setting::list(std::move(stored))},
                                {"labels", list_of(found.labels.texts())},
                                {"spellings", found.numbers.spellings()},
                                {"classes", are_whole ? classes : Setting()},
                                {"means", list_of(scale.means)},
                                {"deviations", list_of(scale.deviations)}});
    return index;
  }

  /// Learns categories and means from the rows that are trained on. Returns the targets' scale.
  Scale fit(Index& index, const std::vector<bool>& is_valid, const Setting& settings,
            const Opening& opening) {
    std::vector<CsvColumn>& features = schema_.features;
    const bool fills = settings["missing"].is("mean");
    std::vector<RunningMoments> means(features.size());
    std::vector<RunningMoments> targets(
        settings["standardize_target"].flag() ? schema_.targets.size() : 0);
    const auto is_number = [](const CsvColumn& column) { return column.kind == Kind::number; };
    if (!fills && targets.empty() && std::ranges::all_of(features, is_number)) return {};

    Cells cells;
    const auto for_each_record = [&](bool are_held_out, const auto& visit) {
      const int64_t samples = std::ssize(is_valid);
      for (int64_t sample = 0; sample < samples; ++sample) {
        if (!is_valid[sample] || opening.is_held_out(sample, samples) != are_held_out) continue;
        const size_t number = file_of(index, sample);
        const CsvBinding& file = bindings_[number];
        parse_cells(row(index, sample), file.dialect, cells);
        visit(CsvRecord(schema_, file, cells), file.dialect,
              [&] { return place(number, index.columns[line][sample]); });
      }
    };
    std::vector<SymbolSpellings> symbols(features.size());
    for_each_record(false, [&](const CsvRecord& record, const Dialect& dialect, const auto& where) {
      for (size_t i = 0; i < features.size(); ++i) {
        if (!is_number(features[i])) {
          if (opening.version > 1 && features[i].kind == Kind::word)
            check_word(features[i].name, record.feature(i), symbols[i], where);
          add_category(features[i], record.feature(i), dialect, where);
        } else if (const auto value = fills ? dialect.number(record.feature(i)) : std::nullopt) {
          means[i].add(*value);
        }
      }
      for (size_t i = 0; i < targets.size(); ++i) targets[i].add(record.target_number(i));
    });
    for_each_record(true, [&](const CsvRecord& record, const Dialect&, const auto& where) {
      if (has_unseen_category(record))
        tally(index.remarks, "held-out " + std::string(kUnseen), where());
    });
    for (size_t i = 0; i < features.size(); ++i) {
      if (fills && is_number(features[i])) features[i].fill = means[i].mean();
      // Its weights would never train. As a column without categories it has none, and its later
      // values are marked as unseen.
      if (fills && is_number(features[i]) && means[i].count() == 0 && opening.version > 1 &&
          features.size() > 1)
        features[i] = {features[i].name, Kind::word};
      int64_t next = 0;
      for (auto& [name, code] : features[i].categories) code = next++;
    }
    Scale scale;
    for (const RunningMoments& target : targets) {
      scale.means.push_back(target.mean());
      scale.deviations.push_back(target.deviation());
    }
    return scale;
  }

  /// Refuses what the first rows may not have shown.
  static void check_word(std::string_view column, std::string_view cell, SymbolSpellings& symbols,
                         const auto& where) {
    if (is_address(cell))
      throw InputError(fmt::format("{}: {}", where(), problem_of_identifiers(column)));
    if (const std::string_view twin = symbols.add(cell); !twin.empty()) {
      throw InputError(fmt::format(
          "{}: column {} has both {} and {}; list it in 'categorical' if they differ, or else "
          "spell them alike",
          where(), excerpt(column), excerpt(twin), excerpt(cell)));
    }
  }

  static void add_category(CsvColumn& column, std::string_view cell, const Dialect& dialect,
                           const auto& where) {
    const std::string category = column.category(cell);
    if (category.empty() || column.categories.contains(category)) return;
    const bool is_guessed = column.kind == Kind::word;
    if (is_guessed && dialect.number(cell)) {
      throw InputError(
          fmt::format("{}: column {} has the number {} among words; mend it, or list the column in "
                      "'categorical'",
                      where(), excerpt(column.name), excerpt(cell)));
    }
    column.categories.emplace(category, 0);
    const size_t most = is_guessed ? kMaxWords : kMaxCategories;
    if (column.categories.size() <= most) return;
    throw InputError(
        fmt::format("{}: column {} has more than {} different values; list it in {}", where(),
                    excerpt(column.name), most,
                    is_guessed ? "'drop', 'text' or 'categorical'" : "'drop' or 'text'"));
  }

  TextCoder coder_;
  Setting conventions_;  ///< What no file shows by itself, so prediction takes it over.
  bool is_for_prediction_;
  CsvSchema schema_;
  std::vector<CsvBinding> bindings_;  ///< Of each file.
  Classes classes_;
  Fields fields_;
};

}  // namespace

void add_csv_format(DataFormats& formats) {
  formats.add(
      {"csv", "A table with commas, tabs or semicolons. `eval` takes its columns from `train`.",
       csv_options(), FormatTraits{.parses_samples = true}},
      construct<Csv>);
}

}  // namespace tutti

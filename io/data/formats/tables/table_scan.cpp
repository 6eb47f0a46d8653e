#include "io/data/formats/tables/table_scan.h"

#include <algorithm>
#include <utility>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/table_fit.h"
#include "io/data/formats/tables/table_images.h"
#include "io/data/formats/tables/totals_watch.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

using Kind = TableColumn::Kind;

constexpr std::string_view kUnseen = "rows with a category that training did not see";

bool has_unseen_category(const TableRecord& record) {
  return std::ranges::count(record.substitutions(), Substitution::Cause::unseen,
                            &Substitution::cause) > 0;
}

/// Of classes that are stored as text, none has a second spelling of its value.
void refuse_respelt(const std::vector<std::string>& labels, const Preparation& trained,
                    const Setting& settings) {
  const std::set<std::string_view> names(trained.class_names.begin(), trained.class_names.end());
  const auto is_known = [&](const std::string& label) {
    if (!names.empty()) return names.contains(label);
    // Whole numbers stand for themselves, and have no names.
    const std::optional<int64_t> number = as_class_number(canonical(label));
    if (!number) return false;
    const auto odd = trained.class_spellings.find(*number);
    return label == (odd != trained.class_spellings.end() ? odd->second : std::to_string(*number));
  };
  for (const std::string& label : labels) {
    if (parse_number(label) && !is_known(label))
      settings.reject(
          fmt::format("the training set has no class {}; mend the label, or leave its samples out",
                      excerpt(label)));
  }
}

bool has_columns_beyond(const CsvLayout& layout, const ColumnNames& known) {
  for (size_t place = 0; place < layout.header.size(); ++place) {
    if (!is_unnamed(layout.header[place]) && known.find(layout.header[place]).empty()) return true;
  }
  return false;
}

class TableScan {
 public:
  TableScan(const RowDataset& rows, const TableFiles& tables, const TextCoder& coder,
            const Setting& settings, const Opening& opening)
      : rows_(rows),
        tables_(tables),
        coder_(coder),
        given_root_(given_image_root(settings)),
        is_for_prediction_(!opening.reads_targets) {}

  Index scan(const Setting& settings, const Opening& opening) {
    Index index{.columns = std::vector<std::vector<int64_t>>(kImageColumn + 1)};
    const Setting* trained = opening.fitted(settings);
    Findings found;
    if (const Setting* marks = trained != nullptr ? trained->find("number_marks") : nullptr)
      found.number_marks = marks->text();
    std::vector<Setting> stored;
    for (size_t file = 0; file < rows_.source().count(); ++file) {
      scan_file(file, settings, opening, index, found);
      stored.push_back(bindings_.back().store());
    }
    if (std::ranges::find(found.is_valid, true) == found.is_valid.end()) {
      settings["path"].reject(fmt::format(
          "there are no rows that can be used in {}{}{}", rows_.source().path(0).string(),
          rows_.source().count() > 1 ? " and the other files" : "",
          found.first_fault.empty() && !index.remarks.empty() ? "; " + to_string(index.remarks[0])
                                                              : found.first_fault));
    }

    const Scale scale = trained != nullptr ? opening.preparation->target_scale
                                           : fit(index, found.is_valid, settings, opening);
    if (trained == nullptr && schema_.is_multi_label()) {
      if (found.labels.count() == 0) settings["target"].reject("no row has a label");
      if (found.first_set && !found.has_other_set && found.is_valid.size() > 1) {
        settings["target"].reject(
            "every row has the same set of labels, so there is nothing to learn; if its lists are "
            "one-hot, give each place a column of its own");
      }
      set_labels(schema_.targets[0], found.labels.texts());
    }
    if (trained == nullptr && (schema_.has_labels() || schema_.is_multi_label()) &&
        schema_.targets[0].kind != Kind::category)
      refuse_near_twins(found.labels.texts(), schema_.targets[0].name, settings);
    if (trained != nullptr && schema_.has_labels() && schema_.targets[0].is_text &&
        found.has_text_labels)
      refuse_respelt(found.labels.texts(), *opening.preparation, settings);
    Setting classes = found.numbers.classes();
    // Fractions make other targets of the set, unless their rows are to be skipped.
    if (trained != nullptr && classes.is_null() && opening.skips_bad_samples) classes = INT32_MAX;
    const bool are_whole = trained != nullptr ? (*trained)["whole"].flag()
                                              : schema_.targets.size() == 1 && scale.means.empty();
    index.facts = Setting::map({{"schema", schema_.store()},
                                {"files", Setting::list(std::move(stored))},
                                {"image_folders", list_of(found.image_folders)},
                                {"labels", list_of(found.labels.texts())},
                                {"spellings", found.numbers.spellings()},
                                {"classes", are_whole ? classes : Setting()},
                                {"means", list_of(scale.means)},
                                {"deviations", list_of(scale.deviations)}});
    if (!found.number_marks.empty()) index.facts.set("number_marks", found.number_marks);
    return index;
  }

 private:
  /// What a pass over the rows finds out.
  struct Findings {
    LabelCollector labels;
    NumericTargets numbers;
    NumeralWatch numerals;
    bool has_text_labels = false;
    std::optional<std::vector<std::string>> first_set;  ///< Of labels.
    bool has_other_set = false;
    std::vector<bool> is_valid;
    std::string first_fault;
    std::string number_marks;  ///< Of the training set, or of the first file that shows any.
    std::vector<std::string> image_folders;  ///< Beside each file.
  };

  std::filesystem::path image_root(size_t file, const std::string& folder) const {
    return given_root_.value_or(rows_.source().path(file).parent_path() / folder);
  }

  /// A partition's key that all files share, such as split=train, is no feature unless it is named.
  Setting without_constant_keys(Setting settings, const CsvLayout& layout) const {
    std::vector<std::string> dropped = texts_of(settings["drop"]);
    const std::vector<std::string> named = columns_named_in(settings);
    Partition shared = partition_of(rows_.source().path(0));
    for (size_t file = 1; file < rows_.source().count() && !shared.empty(); ++file) {
      const Partition own = partition_of(rows_.source().path(file));
      std::erase_if(shared, [&](const auto& key) { return std::ranges::count(own, key) == 0; });
    }
    for (const auto& [name, value] : shared) {
      // The file may have a column of that name, with values of its own.
      const size_t place = layout.place_of(name);
      const auto has_it = [&](const Cells& row) {
        return row[place].empty() || row[place] == trimmed(value);
      };
      if (std::ranges::count(named, name) == 0 && std::ranges::all_of(layout.first_rows, has_it))
        dropped.push_back(name);
    }
    if (!shared.empty()) settings.set("drop", list_of(dropped));
    return settings;
  }

  /// Case is ignored, so the target y might serve for an absent feature Y.
  void require_no_target_among(const TableBinding& binding, const CsvLayout& layout,
                               const std::vector<std::string>& targets, size_t file) const {
    const std::vector<std::string> names = schema_.names();
    for (size_t i = 0; i < names.size(); ++i) {
      const std::string_view taken = layout.header[binding.places[i]];
      if (taken == names[i] || std::ranges::count(targets, taken) == 0) continue;
      throw InputError(fmt::format("{} has the target {}, but no column {}",
                                   rows_.source().path(file).string(), excerpt(taken),
                                   excerpt(names[i])));
    }
  }

  /// Sets the schema, from the training set's or from the first file.
  CsvLayout begin_file(const CsvFile& table, size_t file, const Setting& settings,
                       const Opening& opening) {
    const Setting* trained = opening.fitted(settings);
    if (trained != nullptr && file == 0) {
      schema_ = TableSchema::parse((*trained)["columns"]);
      if (!opening.reads_targets) {
        schema_.targets.clear();
        schema_.drops_missing = false;
      }
      const std::vector<std::string> own = texts_of(settings["target"]);
      // Other names stand for training's in their order, and the same names for themselves.
      const bool renames = own.size() == schema_.targets.size() &&
                           !std::ranges::is_permutation(own, target_columns(*opening.preparation));
      for (size_t i = 0; renames && i < own.size(); ++i) schema_.targets[i].name = own[i];
    }
    if (trained != nullptr || file > 0) return table.find_layout(schema_.names());
    CsvLayout layout = table.find_layout(columns_named_in(settings));
    const Setting own = opening.version > 1 ? without_constant_keys(settings, layout) : settings;
    schema_ = TableSchema::choose(
        own, opening.version > 1 ? with_late_values(layout, tables_, own) : layout,
        opening.version);
    return layout;
  }

  /// Why a row is no sample, or null if it is one.
  const char* cause_to_leave_out(const TableRecord& record, bool has_initials,
                                 const Opening& opening) const {
    if (!record.has_all_cells()) return nullptr;
    if (record.lacks_a_target()) {
      // Among words, these may be classes as well as gaps.
      const std::string_view label = record.target(0);
      const bool is_doubtful =
          schema_.targets[0].kind == Kind::word &&
          ((schema_.targets[0].is_text && !label.empty()) || spells(label, "none") ||
           label == "-" || label == "Na" || label == "Nan" || (label == "NA" && has_initials));
      if (schema_.drops_missing || (opening.version > 1 && !is_doubtful))
        return "rows left out for lack of a target";
    }
    return schema_.drops_missing && record.lacks_an_input() ? "rows left out for a missing value"
                                                            : nullptr;
  }

  /// Whether a row of empty cells is one to predict on, and not a spreadsheet's spacing.
  bool takes_empty_rows() const {
    const auto is_required = [](const TableColumn& column) {
      return (column.kind == Kind::number || column.kind == Kind::moment) && !column.fill;
    };
    return is_for_prediction_ && !schema_.image &&
           std::ranges::none_of(schema_.features, is_required);
  }

  void enter_row(const TableRecord& record, size_t file, Index& index, Findings& found) const {
    record.require_all_cells();
    if (schema_.image && !holds_bytes(record.image())) {
      const std::string name =
          find_image(image_root(file, found.image_folders[file]), record.image());
      index.columns[kImageColumn].back() = std::ssize(index.text);
      index.text.append(name).push_back('\0');
    }
    record.write_features<float>(nullptr, remedy_for_missing(is_for_prediction_));
    for (size_t i = 0; i < schema_.features.size(); ++i)
      schema_.features[i].require_zone_of_training(record.feature(i), record.dialect());
    if (!schema_.texts.empty()) index.columns[kLengthColumn].back() = coder_.length(record.texts());
    if (schema_.has_labels()) {
      const std::string label = schema_.targets[0].is_numeric && !schema_.targets[0].is_text
                                    ? with_decimal_point(record.label())
                                    : std::string(record.label());
      index.columns[kLabelColumn].back() =
          found.labels.add(unicode::normalized(label, unicode::Form::nfc));
      return;
    }
    if (schema_.is_multi_label()) {
      const TableColumn& target = schema_.targets[0];
      if (!target.categories.empty())
        return record.write_target_labels(std::vector<float>(target.width()).data());
      const std::vector<std::string> labels = target.labels(record.target(0));
      for (const std::string& label : labels) found.labels.add(label);
      if (!found.first_set) found.first_set = labels;
      found.has_other_set = found.has_other_set || labels != found.first_set;
      return;
    }
    for (size_t i = 0; i < schema_.targets.size(); ++i)
      found.numbers.add(record.target_number(i), record.target(i));
  }

  std::string image_folder_of(size_t file, const CsvLayout& layout) const {
    for (size_t i = 0; schema_.image && !given_root_ && i < layout.first_rows.size(); ++i) {
      const std::string_view cell = layout.first_rows[i][layout.place_of(*schema_.image)];
      if (const auto folder = find_image_folder(rows_.source().path(file), cell)) return *folder;
    }
    return {};
  }

  void scan_file(size_t file, const Setting& settings, const Opening& opening, Index& index,
                 Findings& found) {
    const CsvFile table = tables_[file];
    CsvLayout layout = begin_file(table, file, settings, opening);
    if (!schema_.widths.empty() && std::ranges::count(schema_.widths, layout.header.size()) == 0) {
      throw InputError(
          fmt::format("{} has {} columns, and the training set {}; without a header they go by "
                      "their places, so "
                      "keep them all, even if the target's is empty",
                      rows_.source().path(file).string(), layout.header.size(), schema_.widths[0]));
    }
    const std::string marks =
        table.find_number_format(layout, schema_.names_of(Kind::number), found.number_marks);
    if (found.number_marks.empty() && opening.version > 1) found.number_marks = marks;
    if (opening.version == 1) layout.dialect.has_thousands = false;
    layout.dialect.keeps_line_ends = opening.version > 1;
    const std::vector<std::string> dates = schema_.names_of(Kind::moment);
    const std::optional<DateOrder> order = table.find_date_order(layout, dates, schema_.date_order);
    layout.dialect.date_order = order.value_or(DateOrder::dmy);
    if (!schema_.date_order && opening.preparation == nullptr) schema_.date_order = order;
    found.image_folders.push_back(image_folder_of(file, layout));
    TableBinding& binding = bindings_.emplace_back(
        TableBinding::find(schema_, layout, rows_.source().path(file), opening.version));
    if (!opening.reads_targets && opening.preparation != nullptr)
      require_no_target_among(binding, layout, target_columns(*opening.preparation), file);
    binding.is_converted = table.first_column() > 0;
    if (file == 0) first_names_ = layout.names;
    if (has_columns_beyond(layout, first_names_)) {
      tally(index.remarks, "files with columns that the first lacks, which are left out",
            rows_.source().path(file).native());
    }
    const bool has_initials =
        schema_.has_labels() &&
        ColumnSurvey(layout, layout.place_of(schema_.targets[0].name)).is_initials();
    if (schema_.has_labels()) {
      const ColumnTraits stored = layout.traits_of(layout.place_of(schema_.targets[0].name));
      found.has_text_labels |= stored.is_text() || !binding.is_converted;
    }
    const bool keeps_empty_rows = takes_empty_rows();
    const bool is_fitted = opening.fitted(settings) != nullptr;
    bool is_first = true;
    TotalsWatch totals(layout.dialect, opening.version);
    table.for_each_row(layout, [&](const CsvRow& row) {
      const TableRecord record(schema_, binding, row.cells);
      const auto where = [&] { return tables_.place(file, row.line); };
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
      if (const std::string problem =
              is_fitted ? "" : found.numerals.problem_of(schema_, layout, binding, record);
          !problem.empty())
        throw InputError(fmt::format("{}: {}", where(), problem));
      RowDataset::add_row(index, row.start, row.end, row.line);
      if (schema_.has_labels()) index.columns[kLabelColumn].push_back(0);
      if (!schema_.texts.empty()) index.columns[kLengthColumn].push_back(0);
      if (schema_.image) index.columns[kImageColumn].push_back(-1);
      found.is_valid.push_back(false);
      try {
        enter_row(record, file, index, found);
        found.is_valid.back() = true;
        if (is_fitted && has_unseen_category(record)) tally(index.remarks, kUnseen, where());
      } catch (const BadSample& fault) {
        opening.tolerate(where(), fault);
        if (found.first_fault.empty())
          found.first_fault = fmt::format(": {}: {}", where(), fault.what());
      }
      return true;
    });
    if (totals.line())
      throw InputError(tables_.place(file, *totals.line()) +
                       ": this looks like a row of totals; remove it");
  }

  /// Learns from the rows that are trained on. Returns the targets' scale.
  Scale fit(Index& index, const std::vector<bool>& is_valid, const Setting& settings,
            const Opening& opening) {
    TableFit fitting(schema_, settings, opening);
    if (!fitting.is_needed()) return {};
    Cells cells;
    const int64_t samples = std::ssize(is_valid);
    for (const bool are_held_out : {false, true}) {
      for (int64_t sample = 0; sample < samples; ++sample) {
        if (!is_valid[sample] || opening.is_held_out(sample, samples) != are_held_out) continue;
        const size_t file = rows_.file_of(index, sample);
        const auto where = [&] {
          return tables_.place(file, index.columns[RowDataset::line][sample]);
        };
        parse_cells(rows_.row(index, sample), bindings_[file].dialect, cells);
        const TableRecord record(schema_, bindings_[file], cells);
        try {
          if (!are_held_out) fitting.add(record);
        } catch (const BadSample& fault) {
          throw InputError(fmt::format("{}: {}", where(), fault.what()));
        }
        if (are_held_out && has_unseen_category(record))
          tally(index.remarks, "held-out " + std::string(kUnseen), where());
      }
    }
    return fitting.finish();
  }

  const RowDataset& rows_;
  const TableFiles& tables_;
  const TextCoder& coder_;
  std::optional<std::filesystem::path> given_root_;  ///< Of the images.
  bool is_for_prediction_;
  TableSchema schema_;
  ColumnNames first_names_;             ///< Those of the first file.
  std::vector<TableBinding> bindings_;  ///< Of each file.
};

}  // namespace

Index scan_table(const RowDataset& rows, const TableFiles& tables, const TextCoder& coder,
                 const Setting& settings, const Opening& opening) {
  return TableScan(rows, tables, coder, settings, opening).scan(settings, opening);
}

std::optional<std::filesystem::path> given_image_root(const Setting& settings) {
  const Setting& root = settings["image_root"];
  return root.is_null() ? std::nullopt : std::optional(root.path());
}

const char* remedy_for_missing(bool is_for_prediction) {
  return is_for_prediction ? "fill it in, or add --on-error skip"
                           : "set 'missing' to mean, drop, or a number to put there";
}

}  // namespace tutti

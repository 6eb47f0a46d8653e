#include <algorithm>
#include <map>

#include "io/data/formats/built_in.h"
#include "io/data/formats/csv_columns.h"
#include "io/data/formats/row_dataset.h"
#include "io/data/labels.h"
#include "io/data/setting_json.h"
#include "io/data/standardization.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"
#include "io/data/words.h"

namespace tutti {
namespace {

using Kind = CsvColumn::Kind;

constexpr size_t kMaxWords = 100;
constexpr size_t kMaxCategories = 100'000;

/// Where one file has the schema's columns, in the order of its `names`.
struct Binding {
  Dialect dialect;
  size_t width;  ///< Up to the header's last name.
  std::vector<int64_t> places;

  /// The places go as the start and end of each run, or an index would grow by files x columns.
  Setting store() const {
    std::vector<int64_t> runs;
    for (const int64_t place : places) {
      if (runs.empty() || runs.back() != place) runs.insert(runs.end(), {place, place});
      ++runs.back();
    }
    return Setting::list({int{dialect.separator}, dialect.has_quotes, dialect.has_decimal_comma,
                          width, list_of(runs)});
  }
  static Binding parse(const Setting& stored) {
    const std::vector<Setting>& parts = stored.items();
    Binding binding{{static_cast<char>(parts[0].integer()), parts[1].flag(), parts[2].flag()},
                    static_cast<size_t>(parts[3].integer())};
    const std::vector<int64_t> runs = parts[4].integers();
    for (size_t i = 0; i + 1 < runs.size(); i += 2) {
      for (int64_t place = runs[i]; place < runs[i + 1]; ++place) binding.places.push_back(place);
    }
    return binding;
  }
};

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
    const auto stamp = [&] { return files().stamp() + to_json(coder_.fitted()); };
    set_index(opening.index(settings, stamp, [&] { return scan(settings, opening); }));
    const Setting& facts = index().facts;
    schema_ = CsvSchema::parse(facts["schema"]);
    bindings_.clear();
    for (const Setting& file : facts["files"].items()) bindings_.push_back(Binding::parse(file));
    classes_ = Classes(texts_of(facts["labels"]), Classes::Numerals::numbers);

    int64_t width = 0;
    for (const CsvColumn& column : schema_.features) width += column.width();
    if (!schema_.features.empty()) {
      fields_.push_back({.name = schema_.texts.empty() ? "input" : "features",
                         .type = {DType::float32, {width}}});
    }
    if (!schema_.texts.empty()) std::ranges::move(coder_.fields(), std::back_inserter(fields_));
    if (!schema_.targets.empty()) fields_.push_back(target_field());
  }

  const Fields& fields() const override { return fields_; }
  int64_t padded_length(int64_t sample) const override { return index().columns[kLength][sample]; }
  std::optional<std::string_view> label_text(int64_t sample) const override {
    if (!schema_.has_labels()) return std::nullopt;
    return classes_.text(index().columns[kLabel][sample]);
  }
  std::string fingerprint() const override {
    return fmt::format("{} rows, {:016x}", size(), files().checksum());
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

  /// What a pass over the rows finds out about their targets.
  struct Targets {
    LabelCollector labels;
    NumericTargets numbers;
  };

  Field target_field() const {
    if (schema_.has_labels()) return classes_.field();
    Field target = numeric_target(index().facts["classes"]);
    if (schema_.targets.size() > 1) target.type.shape = {std::ssize(schema_.targets)};
    target.scale = {index().facts["means"].reals(), index().facts["deviations"].reals()};
    return target;
  }

  std::string_view target_cell(const Cells& cells, const Binding& file, size_t target) const {
    return cells[file.places[schema_.features.size() + schema_.texts.size() + target]];
  }
  std::vector<std::string_view> texts_in(const Cells& cells, const Binding& file) const {
    std::vector<std::string_view> texts;
    for (size_t i = 0; i < schema_.texts.size(); ++i)
      texts.push_back(cells[file.places[schema_.features.size() + i]]);
    return texts;
  }

  static void require_width(const Cells& cells, const Binding& file) {
    if (cells.size() == 0) throw_stray_quote();
    if (cells.size() >= file.width && cells.used() <= file.width) return;
    throw BadSample(fmt::format(
        "the row has {} cells, and the header {}; put quotes around any cell that holds a {}",
        cells.size(), file.width, excerpt({&file.dialect.separator, 1})));
  }

  /// Checks the features, and writes them if there is anywhere to.
  void write_features(const Cells& cells, const Binding& file, float* out) const {
    for (size_t i = 0; i < schema_.features.size(); ++i) {
      const CsvColumn& column = schema_.features[i];
      const std::string_view cell = cells[file.places[i]];
      if (column.kind == Kind::number) {
        std::optional<double> number = column.number(cell, file.dialect);
        if (!number) number = column.fill;
        if (!number) {
          throw BadSample(fmt::format(
              "column {} has no value; {}", excerpt(column.name),
              is_for_prediction_ ? "fill it in, or add --on-error skip"
                                 : "set 'missing' to mean, drop, or a number to put there"));
        }
        if (out != nullptr) *out++ = static_cast<float>(*number);
        continue;
      }
      require_utf8(cell);
      if (out == nullptr) continue;
      std::fill_n(out, column.width(), 0);
      const auto found = column.categories.find(column.category(cell));
      if (found != column.categories.end()) out[found->second] = 1;
      out += column.width();
    }
  }

  double target_number(const Cells& cells, const Binding& file, size_t target) const {
    const CsvColumn& column = schema_.targets[target];
    const auto number = column.number(target_cell(cells, file, target), file.dialect);
    if (!number) throw_no_target(column);
    return *number;
  }
  bool is_missing_label(std::string_view label) const {
    return schema_.targets[0].kind == Kind::category ? label.empty() : is_missing(label);
  }
  std::string_view label_in(const Cells& cells, const Binding& file) const {
    const std::string_view label = target_cell(cells, file, 0);
    if (label.empty()) throw_no_target(schema_.targets[0]);
    if (is_missing_label(label)) {
      throw BadSample(
          fmt::format("the target {} is {}; set 'missing: drop' to leave such rows out, or list "
                      "the column in 'categorical' if that is a class",
                      excerpt(schema_.targets[0].name), excerpt(label)));
    }
    require_utf8(label);
    return label;
  }
  [[noreturn]] static void throw_no_target(const CsvColumn& column) {
    throw BadSample(
        fmt::format("the target {} has no value; set 'missing: drop' to leave such rows out",
                    excerpt(column.name)));
  }

  void read_row(int64_t sample, std::string_view text,
                std::span<std::byte* const> out) const override {
    const Binding& file = bindings_[file_of(index(), sample)];
    thread_local Cells cells;
    parse_cells(text, file.dialect, cells);
    require_width(cells, file);
    if (!schema_.features.empty()) {
      if (out[0] != nullptr) write_features(cells, file, reinterpret_cast<float*>(out[0]));
      out = out.subspan(1);
    }
    if (!schema_.texts.empty())
      coder_.write(texts_in(cells, file),
                   out.first(out.size() - (schema_.targets.empty() ? 0 : 1)));
    if (schema_.targets.empty() || out.back() == nullptr) return;
    if (schema_.has_labels()) {
      label_in(cells, file);
      return classes_.write(index().columns[kLabel][sample], out.back());
    }
    const Scale& scale = fields_.back().scale;
    for (size_t i = 0; i < schema_.targets.size(); ++i) {
      double number = target_number(cells, file, i);
      if (!scale.means.empty()) number = (number - scale.means.at(i)) / scale.deviations.at(i);
      write_target(fields_.back(), number, out.back() + (i * sizeof(float)));
    }
  }

  bool lacks_a_value(const Cells& cells, const Binding& file) const {
    for (size_t i = 0; i < file.places.size(); ++i) {
      const std::string_view cell = cells[file.places[i]];
      const bool is_target = i >= file.places.size() - schema_.targets.size();
      const bool is_number =
          i < schema_.features.size() && schema_.features[i].kind == Kind::number;
      if (is_target ? is_missing_label(cell) : is_number ? is_missing(cell) : cell.empty())
        return cells.size() >= file.width;
    }
    return false;
  }

  /// Sets the schema, from the training set's or from the first file.
  CsvLayout begin_file(const CsvFile& source, size_t file, const Setting& settings,
                       const Opening& opening) {
    const Setting* trained = opening.fitted(settings);
    if (trained != nullptr && file == 0) {
      schema_ = CsvSchema::parse((*trained)["columns"]);
      if (!opening.reads_targets) schema_ = {schema_.features, schema_.texts};
      const std::vector<std::string> own = texts_of(settings["target"]);
      for (size_t i = 0; i < own.size() && own.size() == schema_.targets.size(); ++i)
        schema_.targets[i].name = own[i];
    }
    if (trained != nullptr || file > 0) return source.find_layout(schema_.names());
    std::vector<std::string> wanted;
    for (const char* key : {"target", "features", "text", "categorical", "drop"})
      std::ranges::move(texts_of(settings[key]), std::back_inserter(wanted));
    CsvLayout layout = source.find_layout(wanted);
    schema_ = CsvSchema::choose(settings, layout);
    return layout;
  }

  Binding bind(size_t file, const CsvLayout& layout) const {
    std::map<std::string_view, std::vector<int64_t>> places;
    for (size_t i = 0; i < layout.header.size(); ++i) places[layout.header[i]].push_back(i);
    Binding binding{layout.dialect, layout.header.used()};
    for (const std::string& name : schema_.names()) {
      const std::vector<int64_t>& found =
          places[places.contains(name) ? name : layout.header[layout.find(name).value_or(0)]];
      if (found.size() > 1) {
        throw InputError(fmt::format("{} has {} columns named {}; rename them",
                                     files().path(file).string(), found.size(), excerpt(name)));
      }
      binding.places.push_back(found.front());
    }
    return binding;
  }

  void enter_row(const Cells& cells, const Binding& file, Index& index, Targets& targets) const {
    require_width(cells, file);
    write_features(cells, file, nullptr);
    if (!schema_.texts.empty())
      index.columns[kLength].back() = coder_.padded_length(texts_in(cells, file));
    if (schema_.has_labels()) {
      index.columns[kLabel].back() =
          targets.labels.add(unicode::normalized(label_in(cells, file), unicode::Form::nfc));
      return;
    }
    for (size_t i = 0; i < schema_.targets.size(); ++i)
      targets.numbers.add(target_number(cells, file, i));
  }

  Index scan(const Setting& settings, const Opening& opening) {
    Index index{.columns = std::vector<std::vector<int64_t>>(kLength + 1)};
    Targets targets;
    std::vector<bool> is_sound;
    std::string first_fault;
    std::vector<Setting> stored;
    for (size_t file = 0; file < files().count(); ++file) {
      const CsvFile source(files(), file, settings);
      CsvLayout layout = begin_file(source, file, settings, opening);
      layout.dialect.has_decimal_comma =
          source.has_decimal_comma(layout, schema_.names_of_numbers());
      const Binding& binding = bindings_.emplace_back(bind(file, layout));
      stored.push_back(binding.store());
      TotalsWatch totals;
      source.for_each_row(layout, [&](const CsvRow& row) {
        totals.see(row);
        if (schema_.drops_missing && lacks_a_value(row.cells, binding)) return true;
        add_row(index, row.start, row.end, row.line);
        if (schema_.has_labels()) index.columns[kLabel].push_back(0);
        if (!schema_.texts.empty()) index.columns[kLength].push_back(coder_.shortest_length());
        is_sound.push_back(false);
        try {
          enter_row(row.cells, binding, index, targets);
          is_sound.back() = true;
        } catch (const BadSample& fault) {
          opening.tolerate(place(file, row.line), fault);
          if (first_fault.empty())
            first_fault = fmt::format(": {}: {}", place(file, row.line), fault.what());
        }
        return true;
      });
      if (totals.line())
        throw InputError(place(file, *totals.line()) +
                         ": this looks like a row of totals; remove it");
    }
    if (std::ranges::find(is_sound, true) == is_sound.end())
      settings["path"].reject(
          fmt::format("there are no rows that can be used in {}{}{}", files().path(0).string(),
                      files().count() > 1 ? " and the other files" : "", first_fault));

    const Setting* trained = opening.fitted(settings);
    const Scale scale = trained != nullptr ? opening.preparation->target_scale
                                           : fit(index, is_sound, settings, opening);
    if (trained == nullptr && schema_.has_labels() && schema_.targets[0].kind == Kind::word)
      refuse_near_twins(targets.labels.texts(), schema_.targets[0].name, settings);
    Setting classes = targets.numbers.classes();
    if (trained != nullptr && classes.is_null()) classes = INT32_MAX;
    const bool are_whole = trained != nullptr ? (*trained)["whole"].flag()
                                              : schema_.targets.size() == 1 && scale.means.empty();
    index.facts = Setting::map({{"schema", schema_.store()},
                                {"files", Setting::list(std::move(stored))},
                                {"labels", list_of(targets.labels.texts())},
                                {"classes", are_whole ? classes : Setting()},
                                {"means", list_of(scale.means)},
                                {"deviations", list_of(scale.deviations)}});
    return index;
  }

  /// Learns categories and means from the rows that are trained on. Returns the targets' scale.
  Scale fit(const Index& index, const std::vector<bool>& is_sound, const Setting& settings,
            const Opening& opening) {
    std::vector<CsvColumn>& features = schema_.features;
    const bool fills = settings["missing"].is("mean");
    std::vector<RunningMoments> means(features.size());
    std::vector<RunningMoments> targets(
        settings["standardize_target"].flag() ? schema_.targets.size() : 0);
    const auto is_number = [](const CsvColumn& column) { return column.kind == Kind::number; };
    if (!fills && targets.empty() && std::ranges::all_of(features, is_number)) return {};

    Cells cells;
    for (int64_t sample = 0; sample < std::ssize(is_sound); ++sample) {
      if (!is_sound[sample] || opening.is_held_out(sample, std::ssize(is_sound))) continue;
      const size_t number = file_of(index, sample);
      const Binding& file = bindings_[number];
      parse_cells(row(index, sample), file.dialect, cells);
      for (size_t i = 0; i < features.size(); ++i) {
        const std::string_view cell = cells[file.places[i]];
        if (is_number(features[i])) {
          if (const auto value = fills ? file.dialect.number(cell) : std::nullopt)
            means[i].add(*value);
        } else if (!cell.empty() && !features[i].categories.contains(features[i].category(cell))) {
          add_category(features[i], cell, file, place(number, index.columns[line][sample]));
        }
      }
      for (size_t i = 0; i < targets.size(); ++i) targets[i].add(target_number(cells, file, i));
    }
    for (size_t i = 0; i < features.size(); ++i) {
      if (fills && is_number(features[i])) features[i].fill = means[i].mean();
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

  static void add_category(CsvColumn& column, std::string_view cell, const Binding& file,
                           const std::string& where) {
    const bool is_guessed = column.kind == Kind::word;
    if (is_guessed && file.dialect.number(cell)) {
      throw InputError(
          fmt::format("{}: column {} has the number {} among words; mend it, or list the column in "
                      "'categorical'",
                      where, excerpt(column.name), excerpt(cell)));
    }
    column.categories.emplace(column.category(cell), 0);
    const size_t most = is_guessed ? kMaxWords : kMaxCategories;
    if (column.categories.size() <= most) return;
    throw InputError(
        fmt::format("{}: column {} has more than {} different values; list it in {}", where,
                    excerpt(column.name), most,
                    is_guessed ? "'drop', 'text' or 'categorical'" : "'drop' or 'text'"));
  }

  TextCoder coder_;
  Setting conventions_;  ///< What no file shows by itself, so prediction takes it over.
  bool is_for_prediction_;
  CsvSchema schema_;
  std::vector<Binding> bindings_;  ///< Of each file.
  Classes classes_;
  Fields fields_;
};

}  // namespace

void add_csv_format(DataFormats& formats) {
  formats.add(
      {"csv", "A table with commas, tabs or semicolons. `eval` takes its columns from `train`.",
       csv_options()},
      construct<Csv>);
}

}  // namespace tutti

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "io/data/dataset/labels.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/sources/file_set.h"
#include "io/data/text/text_coder.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

bool has_line(std::string_view text, const Setting& line) {
  while (!line.is_null() && !text.empty()) {
    if (trimmed(take_line(text)) == line.text()) return true;
  }
  return false;
}

class Lines final : public Dataset {
 public:
  Lines(const Setting& settings, const Opening& opening)
      : settings_(settings),
        separator_(settings["separator"].is_null() ? "\t" : settings["separator"].text()),
        files_(map_files(settings["path"])),
        coder_(settings, opening),
        has_labels_(opening.reads_targets),
        knows_gaps_(opening.version > 1) {
    if (opening.preparation != nullptr) {
      trained_ = opening.preparation->class_names;
      if (const Setting* bound = opening.preparation->fitted.find("classes"))
        classes_bound_ = bound->real();
    }
    if (separator_.empty()) settings["separator"].reject("it may not be empty");
    for (size_t file = 0; file < files_.size(); ++file) read_file(file);
    if (records_.empty()) settings["path"].reject("these files hold no text");
    coder_.fit(lengths_, [this](int64_t sample) { return locate(sample, 0); });
    fields_ = coder_.fields();
    if (!has_labels_) return;
    refuse_header();
    if (knows_gaps_) refuse_gap_among_numbers(labels_.texts(), settings["path"]);
    classes_ = Classes(labels_.texts(), Classes::numerals(opening));
    fields_.push_back(classes_.field());
  }

  int64_t size() const override { return std::ssize(records_); }
  const Fields& fields() const override { return fields_; }

  int64_t padded_length(int64_t sample) const override {
    return coder_.padded_length(lengths_[sample]);
  }
  int64_t token_count(int64_t sample) const override {
    return std::min(lengths_[sample], padded_length(sample));
  }
  Remarks remarks() const override {
    Remarks all = left_out_;
    std::ranges::copy(coder_.remarks(), std::back_inserter(all));
    return all;
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    std::vector<std::byte*> addresses(fields_.size());
    addresses[field] = out;
    read_fields(sample, addresses);
  }
  void read_fields(int64_t sample, std::span<std::byte* const> out) const override {
    const Record& record = records_[sample];
    coder_.write(std::array{bytes_of(record)}, out.first(out.size() - (has_labels_ ? 1 : 0)));
    if (has_labels_ && out.back() != nullptr) classes_.write(record.label, out.back());
  }

  std::optional<std::string_view> label_text(int64_t sample) const override {
    if (!has_labels_) return std::nullopt;
    return classes_.text(records_[sample].label);
  }
  Setting fitted() const override {
    Setting layout = Setting::map();
    for (const char* key : {"label", "separator", "skip_lines", "divider"}) {
      if (!settings_[key].is_null()) layout.set(key, settings_[key]);
    }
    Setting fitted = Setting::map({{"text", coder_.fitted()}, {"settings", layout}});
    if (const Field& labels = classes_.field();
        knows_gaps_ && labels.class_names.empty() && labels.classes)
      fitted.set("classes", *labels.classes);
    return fitted;
  }

  std::string fingerprint() const override {
    std::vector<std::string_view> pieces;
    for (const Record& record : records_)
      pieces.insert(pieces.end(), {labels_.texts()[record.label], "\t", bytes_of(record), "\n"});
    return fmt::format("{} texts, {:016x}", size(), checksum(pieces));
  }

  std::string locate(int64_t sample, size_t /*field*/) const override {
    return place(records_[sample].file, records_[sample].line);
  }

 private:
  struct Record {
    size_t begin;  ///< In `texts_`.
    size_t size;
    int64_t label;
    size_t file;
    int64_t line;
  };

  std::string_view bytes_of(const Record& record) const {
    return std::string_view(texts_).substr(record.begin, record.size);
  }
  std::string place(size_t file, int64_t line) const {
    return fmt::format("{}:{}", files_[file].path.string(), line);
  }

  /// Calls `visit` with each text that is not blank, and its first line.
  void for_each_record(size_t file, bool skips_lines, const auto& visit) const {
    const SharedBytes content = plain_text(files_[file], settings_["path"]);
    std::string_view rest = content.view();
    if (rest.find('\0') != std::string_view::npos) {
      settings_["path"].reject(fmt::format(
          "{} holds zero bytes, so it is not UTF-8 text; save it as that, or leave it out",
          files_[file].path.string()));
    }
    const Setting& skipped = settings_["skip_lines"];
    const Setting& given = settings_["divider"];
    const Setting divider = has_labels_ || has_line(rest, given) ? given : Setting();
    std::string record;
    int64_t first_line = 1;
    for (int64_t number = 1; !rest.empty(); ++number) {
      const std::string_view line = take_line(rest);
      if (skips_lines && !skipped.is_null() && number <= skipped.integer()) continue;
      const bool divides = !divider.is_null() && trimmed(line) == divider.text();
      if (record.empty()) first_line = number;
      if (!divides) record.append(line).push_back('\n');
      if (!divides && !divider.is_null() && !rest.empty()) continue;
      if (!trimmed(record).empty() && trimmed(record) != separator_) visit(record, first_line);
      record.clear();
    }
  }

  void read_file(size_t file) {
    const bool is_labelled = has_labels_ || is_laid_out_as_in_training(file);
    for_each_record(file, is_labelled, [&](std::string_view text, int64_t line) {
      add(text, is_labelled && !settings_["label"].is("file"), file, line);
    });
  }

  /// The label and the text, if there is a separator.
  std::optional<std::pair<std::string_view, std::string_view>> split(
      std::string_view record) const {
    const bool is_first = !settings_["label"].is("last");
    const size_t cut = is_first ? record.find(separator_) : record.rfind(separator_);
    if (cut == std::string_view::npos) return std::nullopt;
    const std::string_view before = trimmed(record.substr(0, cut));
    const std::string_view after = trimmed(record.substr(cut + separator_.size()));
    return is_first ? std::pair(before, after) : std::pair(after, before);
  }

  /// Whether the training set had such a label, or it stands for one that is not known yet.
  bool is_label(std::string_view word) const {
    if (word.empty() || word == "?" || word == "-1" || spells_nan(word)) return true;
    return may_be_label(trained_, word) && (!classes_bound_ || parse_number(word) < classes_bound_);
  }

  /// A file to predict on may have labels and a header too, or only the texts.
  bool is_laid_out_as_in_training(size_t file) const {
    if (settings_["label"].is("file")) return false;
    int64_t all = 0;
    int64_t separated = 0;
    int64_t known = 0;
    for_each_record(file, /*skips_lines=*/true, [&](std::string_view record, int64_t /*line*/) {
      const auto parts = split(record);
      ++all;
      separated += parts ? 1 : 0;
      known += parts && is_label(parts->first) ? 1 : 0;
    });
    // Any text may have a blank or a comma, but a tab in most is no chance.
    if (2 * known > all && (separated == all || separator_ == "\t")) return true;
    if (2 * separated <= all || separator_ != "\t") return false;
    throw InputError(files_[file].path.string() +
                     " has a column that is not the training set's labels; keep only the texts");
  }

  void add(std::string_view text, bool has_label, size_t file, int64_t line) {
    std::string label = files_[file].path.stem();
    if (has_label) {
      const auto parts = split(text);
      if (!parts) {
        throw InputError(fmt::format(
            "{}: no {} parts a label from a text; set 'separator', or 'skip_lines' for a title, or "
            "'label: file' if each file is a class",
            place(file, line), separator_ == "\t" ? "tab" : "'" + separator_ + "'"));
      }
      std::tie(label, text) = *parts;
      if (knows_gaps_ && label.starts_with("__label__") &&
          (text.starts_with("__label__") || label.rfind("__label__") > 0)) {
        throw InputError(place(file, line) +
                         ": it has several labels; for sets of labels use a table with "
                         "'label_separator'");
      }
      if (has_labels_ && label.empty())
        throw InputError(place(file, line) + ": the label is empty");
      if (has_labels_ && knows_gaps_ && spells_nan(label))
        return tally(left_out_, "rows left out for lack of a target", place(file, line));
    }
    text = trimmed(text);
    try {
      lengths_.push_back(coder_.length(std::array{text}));
    } catch (const BadSample& fault) {
      throw InputError(fmt::format("{}: {}", place(file, line), fault.what()));
    }
    records_.push_back({texts_.size(), text.size(), labels_.add(label), file, line});
    texts_ += text;
  }

  /// A header would become a class of its own, and shift the numbers of the real ones.
  void refuse_header() const {
    const Record& first = records_.front();
    bool stands_alone = true;
    for (size_t i = 1; i < records_.size(); ++i) {
      if (records_[i].label == first.label && records_[i].file == records_[i - 1].file)
        stands_alone = false;
    }
    if (stands_alone && records_.size() > 2 * labels_.count() &&
        settings_["skip_lines"].is_null() && !settings_["label"].is("file")) {
      throw InputError(fmt::format(
          "{}: no later line has the label '{}', so this may be a header; set 'skip_lines' to {} "
          "if it is, and to {} if not",
          place(first.file, first.line), labels_.texts()[first.label], first.line, first.line - 1));
    }
  }

  Setting settings_;
  std::string separator_;
  std::vector<MappedFile> files_;
  TextCoder coder_;
  Fields fields_;
  bool has_labels_;
  bool knows_gaps_;
  Remarks left_out_;
  std::vector<std::string> trained_;     ///< The names of the training set's classes.
  std::optional<double> classes_bound_;  ///< If they are numbers instead, how many it had.
  std::string texts_;
  LabelCollector labels_;
  Classes classes_;
  std::vector<Record> records_;
  std::vector<int64_t> lengths_;  ///< Of each record, in tokens.
};

}  // namespace

void add_lines_format(DataFormats& formats) {
  using namespace option;  // Every line here is a declaration.
  formats.add(
      {"lines", "Labelled texts, one to a line.",
       with_text_options(
           {file_set_option(),
            choice("label",
                   "Where a text's label is: before the first separator, after the last, or in the "
                   "file's name.",
                   {"first", "last", "file"})
                .defaults_to("first"),
            text("separator", "What separates the label from the text. The default is a tab.")
                .defaults_to(nullptr),
            text("divider", "If texts span lines, the line that ends each.").defaults_to(nullptr),
            integer("skip_lines", "Lines of title and header at the top of each file.")
                .defaults_to(nullptr)
                .at_least(0)}),
       FormatTraits{.inherited_keys = {"label", "separator", "divider"}}},
      construct<Lines>);
}

}  // namespace tutti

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

class Lines final : public Dataset {
 public:
  Lines(const Setting& settings, const Opening& opening)
      : settings_(settings),
        separator_(settings["separator"].is_null() ? "\t" : settings["separator"].text()),
        files_(map_files(settings["path"])),
        coder_(settings, opening),
        has_labels_(opening.reads_targets) {
    if (opening.preparation != nullptr) trained_ = opening.preparation->class_names;
    if (separator_.empty()) settings["separator"].reject("it may not be empty");
    for (size_t file = 0; file < files_.size(); ++file) read_file(file);
    if (records_.empty()) settings["path"].reject("these files hold no text");
    coder_.fit(lengths_, [this](int64_t sample) { return locate(sample, 0); });
    fields_ = coder_.fields();
    if (!has_labels_) return;
    refuse_header();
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
  Remarks remarks() const override { return coder_.remarks(); }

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
  Setting fitted() const override { return Setting::map({{"text", coder_.fitted()}}); }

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

  void read_file(size_t file) {
    std::string_view rest = plain_text(files_[file], settings_["path"]).view();
    if (rest.find('\0') != std::string_view::npos) {
      settings_["path"].reject(fmt::format(
          "{} holds zero bytes, so it is not UTF-8 text; save it as that, or leave it out",
          files_[file].path.string()));
    }
    const Setting& skipped = settings_["skip_lines"];
    const Setting& divider = settings_["divider"];
    std::string record;
    int64_t first_line = 1;
    for (int64_t number = 1; !rest.empty(); ++number) {
      const std::string_view line = take_line(rest);
      if (!skipped.is_null() && number <= skipped.integer()) continue;
      const bool divides = !divider.is_null() && trimmed(line) == divider.text();
      if (record.empty()) first_line = number;
      if (!divides) record.append(line).push_back('\n');
      if (divides || divider.is_null() || rest.empty())
        add(std::exchange(record, {}), file, first_line);
    }
  }

  /// A file to predict on may be laid out as the training set was.
  std::string_view without_label(std::string_view text, size_t file, int64_t line) const {
    const size_t first = text.find('\t');
    if (first == std::string_view::npos) return text;
    if (may_be_label(trained_, trimmed(text.substr(0, first)))) return trimmed(text.substr(first));
    const size_t last = text.rfind('\t');
    if (may_be_label(trained_, trimmed(text.substr(last)))) return trimmed(text.substr(0, last));
    if (!has_extension(files_[file].path, ".tsv")) return text;
    throw InputError(place(file, line) +
                     ": it has columns other than a text and its label; keep only the text");
  }

  void add(std::string_view text, size_t file, int64_t line) {
    if (trimmed(text).empty() || trimmed(text) == separator_) return;
    std::string label = files_[file].path.stem();
    if (has_labels_ && !settings_["label"].is("file")) {
      const bool is_first = settings_["label"].is("first");
      const size_t cut = is_first ? text.find(separator_) : text.rfind(separator_);
      if (cut == std::string_view::npos) {
        throw InputError(fmt::format(
            "{}: no {} parts a label from a text; set 'separator', or 'skip_lines' for a title, or "
            "'label: file' if each file is a class",
            place(file, line), separator_ == "\t" ? "tab" : "'" + separator_ + "'"));
      }
      std::pair parts(text.substr(0, cut), text.substr(cut + separator_.size()));
      if (!is_first) std::swap(parts.first, parts.second);
      label = trimmed(parts.first);
      text = parts.second;
      if (label.empty()) throw InputError(place(file, line) + ": the label is empty");
    }
    text = has_labels_ ? trimmed(text) : without_label(trimmed(text), file, line);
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
          "if it "
          "is, and to {} if not",
          place(first.file, first.line), labels_.texts()[first.label], first.line, first.line - 1));
    }
  }

  Setting settings_;
  std::string separator_;
  std::vector<MappedFile> files_;
  TextCoder coder_;
  Fields fields_;
  bool has_labels_;
  std::vector<std::string> trained_;  ///< The names of the training set's classes.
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
      {"lines", "Labelled texts, one to a line. Batches are of texts of similar length.",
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
                .at_least(0)})},
      construct<Lines>);
}

}  // namespace tutti

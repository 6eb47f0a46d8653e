#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "core/error.h"
#include "io/checksum.h"
#include "io/data/file_set.h"
#include "io/data/formats/built_in.h"

namespace tutti {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

class Lines final : public Dataset {
 public:
  explicit Lines(const Setting& settings)
      : settings_(settings),
        separator_(settings["separator"].is_null() ? "\t" : settings["separator"].text()),
        files_(map_files(settings["path"])),
        buckets_(settings["buckets"].integers()) {
    if (separator_.empty()) settings["separator"].reject("it may not be empty");
    std::ranges::sort(buckets_);
    for (size_t file = 0; file < files_.size(); ++file) read_file(file);
    if (records_.empty()) settings["path"].reject("these files hold no text");
    refuse_header();
    fields_ = {{.name = "input",
                .type = {DType::int64, {buckets_.back()}},
                .classes = 256,
                .is_padded = true},
               number_classes()};
  }

  int64_t size() const override { return std::ssize(records_); }
  const Fields& fields() const override { return fields_; }

  int64_t padded_length(int64_t sample) const override {
    const auto length = static_cast<int64_t>(bytes_of(records_[sample]).size());
    return *std::ranges::lower_bound(buckets_, length);
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    const Record& record = records_[sample];
    auto* tokens = reinterpret_cast<int64_t*>(out);
    if (fields_[field].role == Field::Role::target) {
      *tokens = record.label->second;
      return;
    }
    std::fill_n(tokens, buckets_.back(), 0);
    for (const char byte : bytes_of(record)) *tokens++ = static_cast<uint8_t>(byte);
  }

  std::optional<std::string_view> label_text(int64_t sample) const override {
    return records_[sample].label->first;
  }

  std::string fingerprint() const override {
    std::vector<std::string_view> pieces;
    for (const Record& record : records_)
      pieces.insert(pieces.end(), {record.label->first, "\t", bytes_of(record), "\n"});
    return fmt::format("{} texts, {:016x}", size(), checksum(pieces));
  }

  std::string locate(int64_t sample, size_t /*field*/) const override {
    return place(records_[sample].file, records_[sample].line);
  }

 private:
  using Classes = std::map<std::string, int64_t>;  ///< Their numbers by name.
  struct Record {
    size_t begin;  ///< In `texts_`.
    size_t size;
    Classes::iterator label;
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

  void add(std::string_view text, size_t file, int64_t line) {
    if (trimmed(text).empty() || trimmed(text) == separator_) return;
    std::string label = files_[file].path.stem();
    if (!settings_["label"].is("file")) {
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
    text = trimmed(text).substr(0, buckets_.back());
    const auto entry = classes_.try_emplace(std::move(label)).first;

    records_.push_back({texts_.size(), text.size(), entry, file, line});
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
    if (stands_alone && records_.size() > 2 * classes_.size() &&
        settings_["skip_lines"].is_null() && !settings_["label"].is("file")) {
      throw InputError(fmt::format(
          "{}: no later line has the label '{}', so this may be a header; set 'skip_lines' to {} "
          "if it "
          "is, and to {} if not",
          place(first.file, first.line), first.label->first, first.line, first.line - 1));
    }
  }

  /// Labels that are all whole numbers stand for themselves. Others are numbered in byte order.
  Field number_classes() {
    Field target{
        .name = "target", .role = Field::Role::target, .type = {DType::int64, {}}, .classes = 0};
    const bool are_numbers = std::ranges::all_of(
        classes_, [](const auto& entry) { return as_class_number(entry.first).has_value(); });
    for (auto& [name, number] : classes_) {
      number = are_numbers ? as_class_number(name).value_or(0) : std::ssize(target.class_names);
      if (!are_numbers) target.class_names.push_back(name);
      target.classes = std::max(target.classes.value_or(0), number + 1);
    }
    return target;
  }

  Setting settings_;
  std::string separator_;
  std::vector<MappedFile> files_;
  std::vector<int64_t> buckets_;
  std::string texts_;
  Classes classes_;
  std::vector<Record> records_;
  Fields fields_;
};

}  // namespace

void add_lines_format(DataFormats& formats) {
  using namespace option;  // Every line here is a declaration.
  formats.add(
      {"lines",
       "Labelled texts, one to a line, as bytes. Batches are of texts of like length.",
       {file_set_option(),
        choice("label",
               "Where a text's label is: before the first separator, after the last, or in the "
               "file's name.",
               {"first", "last", "file"})
            .defaults_to("first"),
        text("separator", "What parts the label from the text. The default is a tab.")
            .defaults_to(nullptr),
        text("divider", "If texts span lines, the line that ends each.").defaults_to(nullptr),
        integer("skip_lines", "Lines of title and header at the top of each file.")
            .defaults_to(nullptr)
            .at_least(0),
        list("buckets", "The lengths that batches are padded to. Longer texts are cut.",
             integer().at_least(1).at_most(1 << 20))
            .at_least(1)
            .at_most(64)
            .defaults_to(Setting::list({32, 64, 128, 256}))}},
      [](const Setting& settings, const Opening&) { return std::make_unique<Lines>(settings); });
}

}  // namespace tutti

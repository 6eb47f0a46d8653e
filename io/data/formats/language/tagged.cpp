// The format `tagged`, for token classification: sentences whose words each have a label. A word's
// first token gets it, and the others are ignored.

#include <fmt/format.h>

#include <boost/algorithm/string.hpp>

#include "core/options/construct.h"
#include "io/data/dataset/labels.h"
#include "io/data/dataset/packed_fields.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/sources/file_set.h"
#include "io/data/sources/json_rows.h"
#include "io/data/text/text_coder.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

/// Such as "# sent_id = 1" and "# newdoc". A "#" may also be a word.
bool is_comment(std::string_view line) {
  const bool has_label = !line.starts_with("# ") && line.find_first_of(" \t") != line.npos &&
                         line.find_first_of(" \t") > line.find('=');
  return line.starts_with("# new") ||
         (line.starts_with('#') && line.find('=') != line.npos && !has_label);
}

std::vector<std::string> cells_of(std::string_view line, const char* separators = " \t") {
  std::vector<std::string> cells;
  boost::algorithm::split(cells, line, boost::algorithm::is_any_of(separators),
                          boost::algorithm::token_compress_on);
  return cells;
}

/// Whether it is written as NN, B-person and _ are, and as words are not.
bool looks_like_tag(std::string_view cell) {
  return std::ranges::all_of(cell.substr(0, 2), [](unsigned char letter) {
    return letter < 0x80 && std::islower(letter) == 0;
  });
}

/// Whether all lines are of one width, and end in a tag.
bool is_in_columns(std::string_view text) {
  size_t lines = 0;
  size_t width = 0;
  while (!text.empty()) {
    const std::string_view line = trimmed(take_line(text));
    if (line.empty() || line.starts_with("-DOCSTART-") || line.starts_with('#')) continue;
    const std::vector<std::string> cells = cells_of(line);
    if ((lines++ > 0 && cells.size() != width) || !looks_like_tag(cells.back())) return false;
    width = cells.size();
  }
  return lines > width;
}

class TaggedWords final : public Dataset {
 public:
  TaggedWords(const Setting& settings, const Opening& opening)
      : settings_(settings),
        files_(list_files(settings["path"])),
        coder_(settings, opening),
        has_labels_(opening.reads_targets) {
    if (opening.preparation != nullptr) trained_ = opening.preparation->class_names;
    const Tokenizer::Vocabulary& vocabulary = coder_.tokenizer().vocabulary();
    if (vocabulary.truncation.keeps_end || vocabulary.padding.is_in_front)
      settings.reject("its tokenizer cuts or pads texts at the front, which would move the labels");
    for (size_t file = 0; file < files_.size(); ++file) read_file(file);
    if (sentences_.empty()) settings["path"].reject("these files hold no sentence");
    coder_.fit(lengths_, [this](int64_t sample) { return locate(sample, 0); });
    fields_ = coder_.fields();
    count_words_past_cut();
    if (!has_labels_) return;
    const Classes own(labels_.texts(), Classes::numerals(opening), are_labels_text_);
    Field field = own.field();
    if (opening.preparation != nullptr) field.class_names = opening.preparation->class_names;
    number_labels(own, field.class_names);
    fields_.push_back({.name = "labels",
                       .role = Field::Role::target,
                       .type = fields_[0].type,
                       .class_names = field.class_names,
                       .is_padded = true});
  }

  int64_t size() const override { return std::ssize(sentences_); }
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
  Setting fitted() const override {
    return Setting::map(
        {{"text", coder_.fitted()}, {"settings", Setting::map({{"words", settings_["words"]}})}});
  }
  std::string fingerprint() const override {
    return fmt::format("{} sentences, {:016x}", size(), content_.value());
  }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    return place(sentences_[sample].file, sentences_[sample].line);
  }

  std::vector<int64_t> word_starts(int64_t sample) const override {
    const Sentence& sentence = sentences_[sample];
    const int64_t end = token_count(sample) - sentence.closing_tokens;
    std::vector<int64_t> starts = sentence.starts;
    std::ranges::replace_if(starts, [&](int64_t start) { return start >= end; }, -1);
    return starts;
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    std::vector<std::byte*> addresses(fields_.size());
    addresses[field] = out;
    read_fields(sample, addresses);
  }

  void read_fields(int64_t sample, std::span<std::byte* const> out) const override {
    const Sentence& sentence = sentences_[sample];
    coder_.write(std::array{std::string_view(sentence.text)},
                 out.first(out.size() - (has_labels_ ? 1 : 0)));
    if (!has_labels_ || out.back() == nullptr) return;
    const std::span labels(reinterpret_cast<int64_t*>(out.back()), fields_.back().type.count());
    std::ranges::fill(labels, kNoTarget);
    const std::vector<int64_t> starts = word_starts(sample);
    for (size_t word = 0; word < starts.size(); ++word) {
      if (starts[word] >= 0 && sentence.labels[word] != kNoTarget)
        labels[starts[word]] = numbers_[sentence.labels[word]];
    }
  }

 private:
  using Strings = std::vector<std::string>;

  struct Sentence {
    std::string text;
    std::vector<int64_t> starts;  ///< -1 for a word that has no token.
    std::vector<int64_t> labels;
    int64_t closing_tokens = 0;
    size_t file;
    int64_t line;
  };

  std::string place(size_t file, int64_t line) const {
    return fmt::format("{}:{}", files_[file].string(), line);
  }

  void count_words_past_cut() {
    for (int64_t sample = 0; sample < size(); ++sample) {
      if (token_count(sample) == lengths_[sample]) continue;
      const std::vector<int64_t> kept = word_starts(sample);
      for (size_t word = 0; word < kept.size(); ++word) {
        if (kept[word] != sentences_[sample].starts[word])
          tally(left_out_, "words past the cut, which get no label and count in no metric",
                locate(sample, 0));
      }
    }
  }

  void read_file(size_t file) {
    const std::string name = boost::algorithm::to_lower_copy(files_[file].filename().string());
    int64_t line = 0;
    try {
      if (name.find(".json") == std::string::npos) {
        are_labels_text_ = false;
        return read_columns(file, line);
      }
      JsonRows rows(files_[file], settings_["path"]);
      while (const std::optional<JsonRow> row = rows.next()) {
        line = row->line;
        const auto parsed = row->parse();
        const Strings words = list_in(parsed, "words", {"tokens", "words"});
        const Strings labels =
            has_labels_ ? list_in(parsed, "labels", {"ner_tags", "tags", "labels"}) : Strings();
        if (words.empty() && labels.empty()) {
          tally(left_out_, "rows left out for lack of words", place(file, line));
        } else if (has_labels_ && labels.empty()) {
          tally(left_out_, "rows left out for lack of a target", place(file, line));
        } else {
          add(words, labels, file, line);
        }
      }
    } catch (const BadSample& fault) {
      throw InputError(fmt::format("{}: {}", place(file, line), fault.what()));
    }
  }

  Strings list_in(const nlohmann::ordered_json& row, const char* setting, Strings keys) {
    if (!settings_[setting].is_null()) keys = {settings_[setting].text()};
    for (const std::string& key : keys) {
      const nlohmann::ordered_json* list = member_of(row, key);
      if (list == nullptr || !list->is_array()) continue;
      Strings texts;
      for (const auto& item : *list) {
        if (!item.is_string() && !item.is_number())
          throw BadSample(fmt::format("'{}' holds {}", key, excerpt(item.dump())));
        if (item.is_number() && std::string_view(setting) == "labels") are_labels_text_ = false;
        texts.push_back(item.is_string() ? item.get<std::string>() : item.dump());
      }
      return texts;
    }
    if (std::ranges::any_of(keys, [&](const std::string& key) { return has_null(row, key); }))
      return {};
    throw BadSample(fmt::format("it has no list '{}', but {}; name the key in '{}'", keys[0],
                                keys_of(row), setting));
  }

  /// CoNLL's layout: a word to a line with its label last, and an empty line after each sentence.
  void read_columns(size_t file, int64_t& line) {
    const SharedBytes content = plain_text(map_data_file(files_[file]), settings_["path"]);
    const bool has_columns = !has_labels_ && is_in_columns(content.view());
    Strings words;
    Strings labels;
    int64_t first_line = 0;
    size_t columns = 0;
    for (std::string_view rest = content.view(); !rest.empty() || !words.empty();) {
      const std::string_view text = trimmed(take_line(rest));
      ++line;
      if (text.starts_with("-DOCSTART-") || (words.empty() && is_comment(text))) continue;
      if (text.empty()) {
        add(std::exchange(words, {}), std::exchange(labels, {}), file, first_line);
        continue;
      }
      if (words.empty()) first_line = line;
      Strings cells = cells_of(text);
      // Between tabs, a word may have blanks.
      if (Strings wide = cells_of(text, "\t"); columns > 1 && wide.size() == columns)
        cells = std::move(wide);
      if (columns == 0) columns = cells.size();
      if (cells.size() > 2 && cells[0] == "2" && words == Strings{"1"})
        throw BadSample(
            "its first column numbers the words; put the word first and its label last");
      words.push_back(cells.front());
      if (!has_labels_) {
        if (cells.size() > 1 && text.find('\t') == text.npos && !has_columns &&
            !may_be_label(trained_, cells.back()))
          throw BadSample(
              "it has several words; give each word a line, with an empty line after each "
              "sentence");
        continue;
      }
      if (cells.size() == 1) throw BadSample("a line needs a word and then its label");
      if (cells.size() != columns)
        throw BadSample(
            fmt::format("it has {} columns, and the first line {}", cells.size(), columns));
      labels.push_back(cells.back());
    }
  }

  void add(const Strings& words, const Strings& labels, size_t file, int64_t line) {
    if (has_labels_ && words.size() != labels.size())
      throw BadSample(fmt::format("it has {} words, but {} labels", words.size(), labels.size()));
    if (words.empty()) return;
    Sentence sentence{.file = file, .line = line};
    int64_t tokens = 0;
    for (const Tokenizer::Piece& piece : coder_.tokenizer().vocabulary().single) {
      (sentence.starts.empty() ? tokens : sentence.closing_tokens) += std::ssize(piece.special);
      for (const std::string& word : piece.text ? words : Strings()) {
        // Each has its blank before it, as it would inside a text.
        const std::string spaced = trimmed(word).empty() ? "" : " " + std::string(trimmed(word));
        require_utf8(spaced);
        TokenIds ids;
        coder_.tokenizer().tokenize(spaced, ids);
        sentence.starts.push_back(ids.empty() ? -1 : tokens);
        sentence.text += spaced;
        tokens += std::ssize(ids);
      }
    }
    if (lengths_.emplace_back(coder_.length(std::array{std::string_view(sentence.text)})) !=
        tokens + sentence.closing_tokens)
      throw BadSample(
          "its words have other tokens together than apart, so their labels cannot be placed");
    for (const std::string& label : labels)
      sentence.labels.push_back(parse_number(label) == kNoTarget ? kNoTarget : labels_.add(label));
    content_.add(fmt::format("{}\t{}\n", sentence.text, fmt::join(labels, " ")));
    sentences_.push_back(std::move(sentence));
  }

  /// By their places among the training set's names, if it has those.
  void number_labels(const Classes& own, const Strings& names) {
    for (const std::string& label : labels_.texts()) {
      const auto place = std::ranges::find(names, label);
      if (!names.empty() && place == names.end())
        settings_["path"].reject(
            fmt::format("the label {} is not in the training set", excerpt(label)));
      int64_t& number = numbers_.emplace_back(place - names.begin());
      if (names.empty()) own.write(std::ssize(numbers_) - 1, reinterpret_cast<std::byte*>(&number));
    }
  }

  Setting settings_;
  std::vector<std::filesystem::path> files_;
  TextCoder coder_;
  bool has_labels_;
  Strings trained_;  ///< The names of the training set's labels.
  Remarks left_out_;
  bool are_labels_text_ = true;  ///< Whether all are JSON's strings.
  Fields fields_;
  std::vector<Sentence> sentences_;
  std::vector<int64_t> lengths_;
  LabelCollector labels_;
  std::vector<int64_t> numbers_;  ///< Of each of those.
  Checksum content_;
};

}  // namespace

void add_tagged_format(DataFormats& formats) {
  using namespace option;  // Every line here is a declaration.
  formats.add(
      {"tagged",
       "Sentences with a label for each word, as rows of JSON or in CoNLL's columns. A word's "
       "first token gets its label.",
       with_text_options(
           {file_set_option(),
            text("words", "The key of a row's words. By default `tokens` or `words`.")
                .defaults_to(nullptr),
            text("labels", "That of their labels. By default `ner_tags`, `tags` or `labels`.")
                .defaults_to(nullptr)}),
       FormatTraits{.inherited_keys = {"words", "labels"}}},
      construct<TaggedWords>);
}

}  // namespace tutti

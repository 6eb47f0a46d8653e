// The formats `chat`, `preferences` and `documents`: rows of JSON that are tokenised once, and then
// packed without padding.

#include <fmt/format.h>

#include "core/options/construct.h"
#include "io/data/dataset/packed_fields.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/language/chat_rows.h"
#include "io/data/formats/language/token_cache.h"
#include "io/data/sources/file_set.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

constexpr int64_t kLongestSequence = 1 << 20;
constexpr const char* kSpelledOut = "rows that spell a special token, which stays text";

/// Turns a row into samples.
class RowEncoder {
 public:
  RowEncoder(const Setting& settings, const ChatTokenizer& tokenizer, int64_t limit)
      : settings_(settings), tokenizer_(tokenizer), limit_(limit) {}

  EncodedRow operator()(const Chat::Json& row) const {
    if (settings_["format"].is("documents")) return document(row);
    if (settings_["format"].is("chat")) return chats(row, std::array{chat_in(row)});
    return chats(row, preference_in(row));
  }

 private:
  EncodedRow chats(const Chat::Json& row, std::span<const Chat> alternatives) const {
    const auto has_target = [](const Sequence& own) {
      return own.ids.size() > 1 &&
             std::find(own.is_target.begin() + 1, own.is_target.end(), true) != own.is_target.end();
    };
    std::vector<Sequence> sequences;
    bool is_cut = false;
    for (const Chat& chat : alternatives) {
      if (std::ranges::count(chat.is_target, true) == 0)
        return {.remarks = {"rows left out for lack of an answer to learn"}};
      Sequence& sequence = sequences.emplace_back(tokenizer_.encode(chat));
      if (!has_target(sequence)) throw BadSample("the chat template writes none of its answers");
      if (std::ssize(sequence.ids) <= limit_) continue;
      is_cut = true;
      sequence.ids.resize(limit_);
      sequence.is_target.resize(limit_);
      if (!has_target(sequence))
        return {.remarks = {fmt::format(
                    "rows left out because the prompt alone fills the {} tokens", limit_)}};
    }
    const bool has_quoted = std::ranges::any_of(sequences, &Sequence::has_quoted);
    EncodedRow encoded{.samples = {std::move(sequences)}};
    if (has_quoted) encoded.remarks.emplace_back(kSpelledOut);
    if (is_cut) encoded.remarks.push_back(fmt::format("rows cut to {} tokens", limit_));
    for (const std::string& key : unread_keys(row, alternatives))
      encoded.remarks.push_back(fmt::format("rows whose {} is not read", excerpt(key)));
    return encoded;
  }

  /// A long one goes on in further samples. Each begins with the last token of the one before, so
  /// that every token is a target once.
  EncodedRow document(const Chat::Json& row) const {
    const std::string& key = settings_["text"].text();
    const Chat::Json* text = member_of(row, key);
    if (has_null(row, key)) return {.remarks = {"empty documents left out"}};
    if (text == nullptr || !text->is_string())
      throw BadSample(fmt::format("it has no text under '{}', but {}; name the key in 'text'", key,
                                  keys_of(row)));
    const auto& content = text->get_ref<const std::string&>();
    const Sequence whole = tokenizer_.encode_document(content);
    const TokenIds& ids = whole.ids;
    if (content.empty() || ids.size() < 2) return {.remarks = {"empty documents left out"}};
    EncodedRow encoded;
    if (whole.has_quoted) encoded.remarks.emplace_back(kSpelledOut);
    for (int64_t first = 0; first + 1 < std::ssize(ids); first += limit_ - 1) {
      const int64_t count = std::min(limit_, std::ssize(ids) - first);
      encoded.samples.push_back(
          {{{ids.begin() + first, ids.begin() + first + count}, std::vector(count, true)}});
    }
    return encoded;
  }

  const Setting& settings_;
  const ChatTokenizer& tokenizer_;
  int64_t limit_;
};

int64_t length_limit(const Setting& settings, int64_t context) {
  constexpr int64_t kUsualPiece = 2048;
  const Setting& given = settings["max_length"];
  if (given.is_null())
    return settings["format"].is("documents") ? std::min(context, kUsualPiece) : context;
  if (given.integer() > context)
    given.reject(fmt::format("the model takes at most {} tokens", context));
  return given.integer();
}

/// The training set's rules serve if that is any of these formats, but for what another set's own
/// keys say.
Setting rules_for(const Setting& settings, const Opening& opening) {
  const Preparation* trained = opening.preparation;
  if (trained == nullptr || trained->fitted.find("max_length") == nullptr) {
    const int64_t context = std::clamp<int64_t>(
        opening.text_limits.longest.value_or(kLongestSequence), 2, kLongestSequence);
    Setting rules = ChatTokenizer::describe(settings);
    rules.set("context", context);
    rules.set("max_length", length_limit(settings, context));
    return rules;
  }
  Setting rules = trained->fitted;
  if (!settings["max_length"].is_null())
    rules.set("max_length", length_limit(settings, rules["context"].integer()));
  if (const Setting* own = settings.find("chat_template"); own != nullptr && !own->is_null())
    rules.set("chat_template", ChatTokenizer::describe(settings)["chat_template"]);
  return rules;
}

class Corpus final : public Dataset {
 public:
  Corpus(const Setting& settings, const Opening& opening)
      : files_(list_files(settings["path"])),
        fitted_(rules_for(settings, opening)),
        is_documents_(settings["format"].is("documents")) {
    const ChatTokenizer tokenizer(fitted_);
    if (!is_documents_ && tokenizer.has_template()) tokenizer.require_template();
    const Setting* key = settings.find("text");
    const std::string recipe =
        fmt::format("{} {} {:x}", settings["format"].text(), key != nullptr ? key->text() : "",
                    checksum(to_json(fitted_)));
    shards_ =
        tokenise_files(files_, {settings, recipe, tokenizer.tokenizer(),
                                RowEncoder(settings, tokenizer, fitted_["max_length"].integer()),
                                opening.skips_bad_samples});
    for (size_t file = 0; file < files_.size(); ++file) {
      starts_.push_back({whole_.samples, whole_.tokens});
      ShardSummary own = shards_[file].summary();
      for (Remark& remark : own.remarks) remark.first = files_[file].string() + ":" + remark.first;
      whole_.append(own);
    }
    if (whole_.targets == 0) refuse_as_empty(settings["path"]);
    if (opening.preparation == nullptr) require_choice(settings[ChatTokenizer::kParseKey]);
    fields_ = packed_fields(whole_.longest, whole_.vocabulary);
    fitted_.set("special_tokens",
                list_of(std::vector(whole_.special_tokens.begin(), whole_.special_tokens.end())));
  }

  int64_t size() const override { return whole_.samples; }
  const Fields& fields() const override { return fields_; }
  Setting fitted() const override { return fitted_; }
  Remarks remarks() const override { return whole_.remarks; }
  FileList files() const override {
    return {std::ssize(files_), [this](int64_t file) { return files_[file]; }};
  }
  std::string fingerprint() const override {
    return fmt::format("{} samples of {} tokens, {:016x}", size(), whole_.tokens, whole_.checksum);
  }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    const auto [file, own] = find(sample);
    return fmt::format("{}:{}", files_[file].string(), shards_[file].line(own));
  }
  bool continues(int64_t sample) const override {
    const auto [file, own] = find(sample);
    // The rows of an array may share a line, but only a full piece has another after it.
    return own > 0 && shards_[file].line(own) == shards_[file].line(own - 1) && is_documents_ &&
           shards_[file].length(own - 1) == fitted_["max_length"].integer();
  }
  int64_t token_count(int64_t sample) const override {
    const auto [file, own] = find(sample);
    return shards_[file].length(own);
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    std::vector<std::byte*> addresses(fields_.size());
    addresses[field] = out;
    read_fields(sample, addresses);
  }

  void read_fields(int64_t sample, std::span<std::byte* const> out) const override {
    const auto [file, own] = find(sample);
    const TokenShard& shard = shards_[file];
    if (shard.length(own) == 0) {
      const auto fault = shard.summary().faults.find(shard.line(own));
      throw BadSample(fmt::format(
          "{}: {}", locate(sample, 0),
          fault != shard.summary().faults.end() ? fault->second : "it is one of many bad rows"));
    }
    const int64_t serial = starts_[file].token + shard.first_token(own);
    shard.visit(own, [&](std::span<const CachedToken> tokens) {
      for (int64_t i = 0, position = 0; i < std::ssize(tokens); ++i, ++position) {
        if (tokens[i].is_first != 0) position = 0;
        const bool has_target = i + 1 < std::ssize(tokens) && tokens[i + 1].is_target != 0;
        const std::array<int64_t, 4> values{tokens[i].id, position, serial + i,
                                            has_target ? tokens[i + 1].id : kNoTarget};
        for (size_t field = 0; field < values.size(); ++field) {
          if (out[field] != nullptr) reinterpret_cast<int64_t*>(out[field])[i] = values[field];
        }
      }
    });
  }

 private:
  struct Start {
    int64_t sample;
    int64_t token;
  };

  /// A sample's file, and its number there.
  std::pair<size_t, int64_t> find(int64_t sample) const {
    const auto start = std::ranges::upper_bound(starts_, sample, {}, &Start::sample) - 1;
    return {start - starts_.begin(), sample - start->sample};
  }

  /// A few rows spell a special token by chance. Many may mean it, or be about such tokens.
  void require_choice(const Setting& parses) const {
    constexpr int64_t kFewestRows = 8;
    const auto found = std::ranges::find(whole_.remarks, kSpelledOut, &Remark::what);
    if (!parses.is_null() || found == whole_.remarks.end()) return;
    int64_t rows = 0;
    for (int64_t sample = 0; sample < size(); ++sample) rows += continues(sample) ? 0 : 1;
    if (found->count < std::max(kFewestRows, rows / 10)) return;
    parses.reject(
        fmt::format("{} rows spell a special token, as {} does; set this to true if they mean the "
                    "token, as transformers would take it, or to false if they mean its letters",
                    found->count, found->first));
  }

  [[noreturn]] void refuse_as_empty(const Setting& paths) const {
    // Any sample is then a bad row, whose fault says most.
    if (size() > 0) read_fields(0, {});
    std::string reasons;
    for (const Remark& remark : whole_.remarks) reasons += "; " + to_string(remark);
    paths.reject("these files hold nothing to train on" + reasons);
  }

  std::vector<std::filesystem::path> files_;
  Setting fitted_;
  bool is_documents_;
  std::vector<TokenShard> shards_;
  std::vector<Start> starts_;
  ShardSummary whole_;
  Fields fields_;
};

Options corpus_options(Option own, std::string about_length) {
  using namespace option;  // Every line here is a declaration.
  return {file_set_option(),
          std::move(own),
          integer("max_length", std::move(about_length))
              .defaults_to(nullptr)
              .at_least(2)
              .at_most(kLongestSequence),
          path("tokenizer",
               "A `tokenizer.json` or its folder. By default that of `model.hf`, or else bytes are "
               "tokens.")
              .defaults_to(nullptr),
          flag(ChatTokenizer::kParseKey,
               "Whether text that spells a special token is that token. By default it stays text, "
               "unless it is so frequent that this must be set.")
              .defaults_to(nullptr),
          path("cache", "The folder for the tokens. By default `~/.cache/tutti/tokens`.")
              .defaults_to(nullptr)};
}

}  // namespace

void add_corpus_formats(DataFormats& formats) {
  const Options of_chats = corpus_options(
      option::path("chat_template", "A Jinja file. By default the tokenizer's own template.")
          .defaults_to(nullptr),
      "Longer chats are cut at their end. By default the model's context.");
  formats.add({"chat",
               "Chats in JSON Lines or a JSON array, whose targets are the assistant's turns; see "
               "[language models](language-models.md).",
               of_chats, FormatTraits{.packed_task = "language_model"}},
              construct<Corpus>);
  formats.add(
      {"preferences", "Rows of a `prompt`, a `chosen` answer and a `rejected` one, for DPO.",
       of_chats, FormatTraits{.packed_task = "dpo"}},
      construct<Corpus>);
  formats.add({"documents", "Rows of plain text, for pretraining.",
               corpus_options(option::text("text", "The key of a row's text.").defaults_to("text"),
                              "A longer document goes on in further samples. By default the "
                              "model's context, up to 2048."),
               FormatTraits{.packed_task = "language_model", .inherited_keys = {"text"}}},
              construct<Corpus>);
}

}  // namespace tutti

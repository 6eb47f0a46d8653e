#include "io/data/text/text_coder.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>

#include "io/data/labels.h"
#include "io/data/text/unicode.h"
#include "io/file.h"

namespace tutti {
namespace {

constexpr size_t kMaxTokenizerBytes = size_t{64} << 20;

/// A SentencePiece model is not text, so it is kept in hexadecimal.
Setting describe(const Setting& settings) {
  Setting fitted = Setting::map();
  if (const Setting* buckets = settings.find("buckets")) fitted.set("buckets", *buckets);
  const Setting& file = settings["tokenizer"];
  std::string content;
  try {
    if (!file.is_null()) content = read_file(file.path(), kMaxTokenizerBytes + 1);
  } catch (const IoError& error) {
    file.reject(
        fmt::format("{}; give the path of a tokenizer.json or a .model file", error.what()));
  }
  if (content.size() > kMaxTokenizerBytes)
    file.reject(fmt::format("a tokenizer may have at most {} MiB", kMaxTokenizerBytes >> 20));
  const bool is_json = !file.is_null() && has_extension(file.path(), ".json");
  for (const char* key : {"add_bos", "add_eos"}) {
    if (settings[key].flag() && (is_json || file.is_null()))
      settings[key].reject("it is for a SentencePiece model; a tokenizer.json adds its own tokens");
    fitted.set(key, settings[key]);
  }
  if (!file.is_null()) {
    fitted.set(is_json ? "tokenizer_json" : "sentencepiece",
               is_json ? content : boost::algorithm::hex(content));
  }
  return fitted;
}

std::unique_ptr<Tokenizer> tokenizer_of(const Setting& fitted) {
  if (const Setting* json = fitted.find("tokenizer_json"))
    return parse_tokenizer_json(json->text());
  const Setting* digits = fitted.find("sentencepiece");
  if (digits == nullptr) return nullptr;
  try {
    return parse_sentencepiece(boost::algorithm::unhex(digits->text()), fitted["add_bos"].flag(),
                               fitted["add_eos"].flag());
  } catch (const boost::algorithm::hex_decode_error&) {
    digits->reject("the tokenizer is damaged");
  }
}

}  // namespace

Options with_tokenizer_options(Options options) {
  using namespace option;  // Every line here is a declaration.
  options.insert(options.end(),
                 {path("tokenizer",
                       "A `tokenizer.json` or a SentencePiece model. By default bytes are tokens.")
                      .defaults_to(nullptr),
                  flag("add_bos", "For SentencePiece, begins each text with its special token.")
                      .defaults_to(false),
                  flag("add_eos", "For SentencePiece, ends each text with its special token.")
                      .defaults_to(false)});
  return options;
}

Options with_text_options(Options options) {
  options.push_back(option::list("buckets",
                                 "The lengths that batches are padded to. Longer texts are cut.",
                                 option::integer().at_least(1).at_most(1 << 20))
                        .at_least(1)
                        .at_most(64)
                        .defaults_to(Setting::list({32, 64, 128, 256})));
  return with_tokenizer_options(std::move(options));
}

void require_utf8(std::string_view text) {
  if (!unicode::is_valid(text)) throw BadSample("this is not UTF-8; save the file as UTF-8");
}

TextCoder::TextCoder(const Setting& settings, const Opening& opening) {
  const Setting* trained = opening.fitted(settings);
  fitted_ = trained != nullptr ? (*trained)["text"] : describe(settings);
  try {
    tokenizer_ = tokenizer_of(fitted_);
  } catch (const InputError& fault) {
    if (trained != nullptr) throw;
    settings["tokenizer"].reject(
        fmt::format("{}: {}", settings["tokenizer"].path().string(), fault.what()));
  }
  const Setting* buckets = fitted_.find("buckets");
  if (buckets == nullptr) return;
  buckets_ = buckets->integers();
  std::ranges::sort(buckets_);
  if (buckets_.empty() || buckets_.front() < 1) buckets->reject("the buckets are damaged");
}

Fields TextCoder::fields() const {
  const auto field = [&](const char* name, int64_t classes) {
    return Field{.name = name,
                 .type = {DType::int64, {buckets_.back()}},
                 .classes = classes,
                 .is_padded = true};
  };
  if (tokenizer_ == nullptr) return {field("input", 256)};
  const Tokenizer::Vocabulary& vocabulary = tokenizer_->vocabulary();
  int64_t types = 1;
  for (const auto* pieces : {&vocabulary.single, &vocabulary.pair}) {
    for (const Tokenizer::Piece& piece : *pieces) types = std::max(types, piece.type + 1);
  }
  return {field("input_ids", vocabulary.size), field("attention_mask", 2),
          field("token_type_ids", types)};
}

Tokenizer::Encoding TextCoder::encode(std::span<const std::string_view> texts) const {
  if (tokenizer_ != nullptr) {
    std::ranges::for_each(texts, require_utf8);
    return tokenizer_->encode(texts, buckets_.back());
  }
  Tokenizer::Encoding encoding;
  for (size_t i = 0; i < texts.size(); ++i) {
    if (i > 0) encoding.ids.push_back('\n');
    for (const char byte : texts[i].substr(0, buckets_.back()))
      encoding.ids.push_back(static_cast<uint8_t>(byte));
  }
  encoding.ids.resize(std::min(std::ssize(encoding.ids), buckets_.back()));
  return encoding;
}

int64_t TextCoder::padded_length(std::span<const std::string_view> texts) const {
  if (buckets_.size() > 1)
    return *std::ranges::lower_bound(buckets_, std::ssize(encode(texts).ids));
  if (tokenizer_ != nullptr) std::ranges::for_each(texts, require_utf8);
  return buckets_.back();
}

void TextCoder::write(std::span<const std::string_view> texts,
                      std::span<std::byte* const> out) const {
  if (std::ranges::count(out, nullptr) == std::ssize(out)) return;
  const Tokenizer::Encoding encoding = encode(texts);
  const auto put = [&](std::byte* address, const TokenIds& values, int64_t padding) {
    if (address == nullptr) return;
    auto* row = reinterpret_cast<int64_t*>(address);
    std::fill(std::ranges::copy(values, row).out, row + buckets_.back(), padding);
  };
  put(out[0], encoding.ids, tokenizer_ == nullptr ? 0 : tokenizer_->vocabulary().padding);
  if (tokenizer_ == nullptr) return;
  put(out[1], TokenIds(encoding.ids.size(), 1), 0);
  put(out[2], encoding.types, 0);
}

}  // namespace tutti

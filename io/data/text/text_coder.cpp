#include "io/data/text/text_coder.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/text/unicode.h"
#include "io/files/file.h"

namespace tutti {
namespace {

constexpr std::array<int64_t, 4> kUsualBuckets{32, 64, 128, 256};
/// Where neither the model nor the tokenizer has a limit, one stray text must not fill the memory.
constexpr int64_t kLongestText = 1 << 14;

/// A tokenizer without a token for padding pads with the one that ends a text, as is usual.
std::optional<int64_t> usual_padding(const Tokenizer& tokenizer) {
  if (tokenizer.vocabulary().padding.id) return tokenizer.vocabulary().padding.id;
  for (const char* token : {"[PAD]", "<pad>", "<PAD>", "<|pad|>", "<|padding|>", "<|endoftext|>",
                            "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<|im_end|>"}) {
    if (const std::optional<int64_t> id = tokenizer.id_of(token)) return id;
  }
  return std::nullopt;
}

}  // namespace

Options with_text_options(Options options) {
  using namespace option;  // Every line here is a declaration.
  options.insert(
      options.end(),
      {list("buckets",
            "The lengths that batches are padded to. Longer texts are cut. By default they double "
            "from 32 to what the texts need and the model takes.",
            integer().at_least(1).at_most(1 << 20))
           .at_least(1)
           .at_most(64)
           .defaults_to(nullptr),
       text("pad_token", "By default the tokenizer's own, or else its token for the end of a text.")
           .defaults_to(nullptr),
       flag("check_padding", "Refuses a model whose result changes with the amount of padding.")
           .defaults_to(true)
           .operational()});
  return with_tokenizer_options(std::move(options));
}

void require_utf8(std::string_view text) {
  if (!unicode::is_valid(text))
    throw BadSample(
        "this is not UTF-8; save the file as UTF-8, or set a table's 'encoding', which "
        "init and predict take as --set encoding=NAME");
}

TextCoder::TextCoder(const Setting& settings, const Opening& opening) {
  const Setting* trained = opening.fitted(settings);
  fitted_ =
      trained != nullptr ? (*trained)["text"] : describe_tokenizer(settings, opening.version > 1);
  tokenizer_ = tokenizer_of(fitted_);
  takes_bytes_ = !fitted_.find("tokenizer_json") && !fitted_.find("sentencepiece");
  needs_utf8_ = !takes_bytes_ || (opening.version > 1 && settings.find("encoding") != nullptr);
  if (fitted_.find("buckets") == nullptr) return;
  if (trained == nullptr && opening.version > 1) choose_padding(settings, opening.text_limits);

  const Setting& buckets = fitted_["buckets"];
  if (!buckets.is_null()) buckets_ = buckets.integers();
  std::ranges::sort(buckets_);
  if (!buckets.is_null() && (buckets_.empty() || buckets_.front() < 1))
    buckets.reject("the buckets are damaged");
  const Tokenizer::Vocabulary& own = tokenizer_->vocabulary();
  padding_.id = own.padding.id;
  const Setting* padding = fitted_.find("padding");
  if (padding == nullptr) return;
  has_padding_token_ = !padding->is_null();
  padding_ = {has_padding_token_ ? padding->integer() : 0, own.padding.type,
              fitted_["pads_in_front"].flag()};
  truncation_ = own.truncation;
  if (!fitted_["longest"].is_null())
    longest_ = std::min(fitted_["longest"].integer(), kLongestText);
  if (buckets.is_null() && longest_ == 0)
    longest_ = std::min(truncation_.length.value_or(kLongestText), kLongestText);
}

void TextCoder::choose_padding(const Setting& settings, const TextLimits& limits) {
  const Tokenizer::Vocabulary& own = tokenizer_->vocabulary();
  const Setting& given = settings["pad_token"];
  const Setting named =
      given.is_null() ? named_tokens(settings["tokenizer"]) : Setting::map({{"pad_token", given}});
  const Setting* token = named.find("pad_token");
  const auto id = token == nullptr ? usual_padding(*tokenizer_) : tokenizer_->id_of(token->text());
  if (!id && !given.is_null()) given.reject(fmt::format("there is no token '{}'", given.text()));
  fitted_.set("padding", id ? Setting(*id) : Setting());
  fitted_.set("pads_in_front", own.padding.is_in_front && limits.may_pad_in_front);
  const bool grows = limits.longest && settings["buckets"].is_null();
  fitted_.set("longest", grows ? Setting(std::min({*limits.longest, kLongestText,
                                                   own.truncation.length.value_or(kLongestText)}))
                               : Setting());
  if (limits.chose_bucket && own.truncation.length) fitted_.set("cut", *own.truncation.length);
}

int64_t TextCoder::length(std::span<const std::string_view> texts) const {
  if (needs_utf8_) std::ranges::for_each(texts, require_utf8);
  return std::ssize(tokenizer_->encode(texts, {}).ids);
}

void TextCoder::fit(std::span<const int64_t> lengths,
                    const std::function<std::string(int64_t)>& locate) {
  const bool is_open = buckets_.empty();
  if (is_open) {
    const int64_t limit = longest_ > 0 ? longest_ : kUsualBuckets.back();
    for (const int64_t usual : kUsualBuckets) {
      if (buckets_.empty() || buckets_.back() < limit) buckets_.push_back(std::min(usual, limit));
    }
  }
  const int64_t needed = std::min(lengths.empty() ? 0 : std::ranges::max(lengths), longest_);
  while (buckets_.back() < needed) buckets_.push_back(std::min(2 * buckets_.back(), longest_));
  if (is_open) fitted_.set("buckets", list_of(buckets_));
  const Setting* cut = fitted_.find("cut");
  const int64_t most = std::min(buckets_.back(), cut != nullptr ? cut->integer() : INT64_MAX);
  truncation_.length = most;

  const auto is_cut = [&](int64_t length) { return length > most; };
  if (const auto first = std::ranges::find_if(lengths, is_cut); first != lengths.end()) {
    remarks_.push_back({fmt::format("texts cut to {} tokens", most),
                        std::ranges::count_if(lengths, is_cut), locate(first - lengths.begin())});
  }
}

Fields TextCoder::fields() const {
  const Tokenizer::Vocabulary& vocabulary = tokenizer_->vocabulary();
  const auto field = [&](const char* name, int64_t classes) {
    return Field{.name = name,
                 .type = {DType::int64, {buckets_.back()}},
                 .classes = classes,
                 .is_padded = true,
                 .pads_in_front = padding_.is_in_front};
  };
  Field ids = field(takes_bytes_ ? "input" : "input_ids", vocabulary.size);
  if (has_padding_token_) ids.padding = padding_.id;
  if (takes_bytes_) return {ids};
  int64_t types = padding_.type + 1;
  for (const auto* pieces : {&vocabulary.single, &vocabulary.pair}) {
    for (const Tokenizer::Piece& piece : *pieces) types = std::max(types, piece.type + 1);
  }
  return {ids, field("attention_mask", 2), field("token_type_ids", types)};
}

int64_t TextCoder::padded_length(int64_t length) const {
  return *std::ranges::lower_bound(buckets_, std::min(length, buckets_.back()));
}

void TextCoder::write(std::span<const std::string_view> texts,
                      std::span<std::byte* const> out) const {
  if (std::ranges::count(out, nullptr) == std::ssize(out)) return;
  if (needs_utf8_) std::ranges::for_each(texts, require_utf8);
  const Tokenizer::Encoding encoding = tokenizer_->encode(texts, truncation_);
  const auto put = [&](std::byte* address, const TokenIds& values, int64_t padding) {
    if (address == nullptr) return;
    const std::span row(reinterpret_cast<int64_t*>(address), buckets_.back());
    std::ranges::fill(row, padding);
    std::ranges::copy(values, padding_.is_in_front ? row.end() - std::ssize(values) : row.begin());
  };
  put(out[0], encoding.ids, padding_.id.value_or(0));
  if (takes_bytes_) return;
  put(out[1], TokenIds(encoding.ids.size(), 1), 0);
  put(out[2], encoding.types, padding_.type);
}

}  // namespace tutti

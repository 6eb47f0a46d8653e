#include "io/data/text/tokenizer_files.h"

#include <fmt/format.h>

#include <boost/algorithm/hex.hpp>
#include <mutex>

#include "core/base/error.h"
#include "io/data/dataset/setting_json.h"
#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

constexpr size_t kMaxTokenizerBytes = size_t{64} << 20;

std::filesystem::path tokenizer_file(const Setting& tokenizer) {
  std::error_code absent;
  return is_directory(tokenizer.path(), absent) ? tokenizer.path() / "tokenizer.json"
                                                : tokenizer.path();
}

std::unique_ptr<Tokenizer> parse_description(const Setting& description) {
  const Setting* keys = description.find("tokenizer_config");
  if (const Setting* json = description.find("tokenizer_json"))
    return parse_tokenizer_json(json->text(), keys != nullptr ? keys->text() : "{}");
  const Setting* digits = description.find("sentencepiece");
  if (digits == nullptr) return byte_tokenizer();
  try {
    return parse_sentencepiece(boost::algorithm::unhex(digits->text()),
                               description["add_bos"].flag(), description["add_eos"].flag());
  } catch (const boost::algorithm::hex_decode_error&) {
    digits->reject("the tokenizer is damaged");
  }
}

/// The `overriding_keys` of the files beside a tokenizer.
std::string keys_beside(const Setting& tokenizer, std::string_view content) {
  const auto text_of = [&](const char* name) {
    const Setting file = file_beside(tokenizer, name);
    return file.is_null() ? std::string("{}") : file.text();
  };
  return overriding_keys(
      with_legacy_files(text_of("tokenizer_config.json"), text_of("special_tokens_map.json"),
                        text_of("added_tokens.json"), content),
      content);
}

}  // namespace

Options with_tokenizer_options(Options options) {
  using namespace option;  // Every line here is a declaration.
  options.insert(options.end(),
                 {path("tokenizer",
                       "A `tokenizer.json` or its folder, or a SentencePiece model. By default "
                       "that of `model.hf`, or else bytes are tokens.")
                      .defaults_to(nullptr),
                  flag("add_bos", "For SentencePiece, begins each text with its special token.")
                      .defaults_to(false),
                  flag("add_eos", "For SentencePiece, ends each text with its special token.")
                      .defaults_to(false)});
  return options;
}

Setting describe_tokenizer(const Setting& settings, bool reads_config) {
  Setting description = Setting::map();
  if (const Setting* buckets = settings.find("buckets")) description.set("buckets", *buckets);
  const Setting& file = settings["tokenizer"];
  const std::filesystem::path path = file.is_null() ? "" : tokenizer_file(file);
  std::string content;
  try {
    if (!file.is_null()) content = read_file(path, kMaxTokenizerBytes + 1);
  } catch (const IoError& error) {
    file.reject(
        fmt::format("{}; give the path of a tokenizer.json or a .model file", error.what()));
  }
  if (content.size() > kMaxTokenizerBytes)
    file.reject(fmt::format("a tokenizer may have at most {} MiB", kMaxTokenizerBytes >> 20));
  const bool is_json = has_extension(path, ".json");
  for (const char* key : {"add_bos", "add_eos"}) {
    const Setting* flag = settings.find(key);
    if (flag != nullptr && flag->flag() && (is_json || file.is_null()))
      flag->reject("it is for a SentencePiece model; a tokenizer.json adds its own tokens");
    description.set(key, flag != nullptr ? *flag : Setting(false));
  }
  if (file.is_null()) return description;
  // A SentencePiece model is not text, so it is kept in hexadecimal.
  description.set(is_json ? "tokenizer_json" : "sentencepiece",
                  is_json ? content : boost::algorithm::hex(content));
  try {
    if (const std::string keys = reads_config ? keys_beside(file, content) : "{}"; keys != "{}")
      description.set("tokenizer_config", keys);
    tokenizer_of(description);
  } catch (const InputError& fault) {
    file.reject(fmt::format("{}: {}", path.string(), fault.what()));
  }
  return description;
}

std::shared_ptr<const Tokenizer> tokenizer_of(const Setting& description) {
  static std::mutex mutex;
  static std::pair<uint64_t, std::shared_ptr<const Tokenizer>> latest;
  Checksum key;
  for (const char* part :
       {"tokenizer_json", "tokenizer_config", "sentencepiece", "add_bos", "add_eos"}) {
    if (const Setting* value = description.find(part)) key.add(value->text());
  }
  const std::scoped_lock lock(mutex);
  if (latest.second == nullptr || latest.first != key.value())
    latest = {key.value(), parse_description(description)};
  return latest.second;
}

uint64_t checksum_of_tokenizer(const Setting& description) {
  Checksum sum;
  if (const Setting* json = description.find("tokenizer_json")) {
    const Setting* keys = description.find("tokenizer_config");
    sum.add(canonical_tokenizer_json(json->text(), keys != nullptr ? keys->text() : "{}"));
  } else if (const Setting* model = description.find("sentencepiece")) {
    for (const Setting* part : {model, &description["add_bos"], &description["add_eos"]})
      sum.add(part->text());
  }
  return sum.value();
}

Setting file_beside(const Setting& tokenizer, const char* name) {
  if (tokenizer.is_null() || tokenizer_file(tokenizer).filename() != "tokenizer.json") return {};
  const std::filesystem::path path = tokenizer_file(tokenizer).replace_filename(name);
  if (!exists(path)) return {};
  Setting content(read_file(path, kMaxTokenizerBytes));
  content.set_origin({.source = path.string()});
  return content;
}

Setting named_tokens(const Setting& tokenizer) {
  Setting tokens = Setting::map();
  for (const char* name : {"special_tokens_map.json", "tokenizer_config.json"}) {
    const Setting file = file_beside(tokenizer, name);
    if (file.is_null()) continue;
    const Setting keys = parse_setting(file.text(), file.origin().source);
    for (const std::string& key : keys.keys()) {
      const Setting* token =
          keys[key].kind() == Setting::Kind::map ? keys[key].find("content") : &keys[key];
      if (key.ends_with("_token") && !key.starts_with("add_") && token != nullptr &&
          token->kind() == Setting::Kind::scalar)
        tokens.set(key, *token);
    }
  }
  return tokens;
}

}  // namespace tutti

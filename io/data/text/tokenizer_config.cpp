// What a `tokenizer_config.json` changes in the `tokenizer.json` beside it, as in transformers.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <utility>

#include "core/base/error.h"
#include "io/data/text/tokenizer_parts.h"

namespace tutti {
namespace tokenizer_json {
namespace {

/// A token of the config, a text or an object, as `added_tokens` has it but for its id.
Json as_added_token(const Json& given, bool is_special) {
  const Json keys = given.is_string() ? Json{{"content", given}} : given;
  is_special = is_special || member(keys, "special", false);
  Json token{{"content", keys.at("content")},
             {"special", is_special},
             {"normalized", member(keys, "normalized", !is_special)}};
  for (const char* key : {"lstrip", "rstrip", "single_word"}) token[key] = member(keys, key, false);
  return token;
}

/// The config's `bos_token` and its kin.
std::vector<Json> named_special_tokens(const Json& config) {
  std::vector<Json> tokens;
  for (const auto& [key, token] : config.items()) {
    if (key.ends_with("_token") && (token.is_string() || token.contains("content")))
      tokens.push_back(as_added_token(token, true));
  }
  return tokens;
}

std::vector<Json> other_special_tokens(const Json& config) {
  std::vector<Json> tokens;
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : member(config, key, Json::array()))
      tokens.push_back(as_added_token(token, true));
  }
  return tokens;
}

bool names_as_special(const Json& config, const std::string& content) {
  const auto has_it = [&](const Json& token) { return token["content"] == content; };
  return std::ranges::any_of(named_special_tokens(config), has_it) ||
         std::ranges::any_of(other_special_tokens(config), has_it);
}

/// The entries of `added_tokens` that the config has and the file lacks, or has otherwise.
Json tokens_to_add(const Json& config, std::string_view file) {
  std::map<int64_t, Json> numbered;
  const Json decoder = member(config, "added_tokens_decoder", Json::object());
  for (const auto& [id, token] : decoder.items())
    numbered[Json::parse(id).get<int64_t>()] = as_added_token(token, false);
  const std::vector<Json> special = other_special_tokens(config);
  const std::vector<Json> named = named_special_tokens(config);
  Json missing = Json::array();
  if (numbered.empty() && special.empty() && named.empty()) return missing;

  const Json json = parse_shallow(file);
  std::map<std::string, int64_t> ids;
  const Json& vocabulary = json.at("model").at("vocab");
  int64_t next = 0;
  for (const auto& [key, entry] : vocabulary.items()) {
    const bool is_listed = vocabulary.is_array();
    const int64_t id = is_listed ? next : entry.get<int32_t>();
    ids[is_listed ? entry.at(0).get<std::string>() : key] = id;
    next = std::max(next, id + 1);
  }
  std::map<std::string, Json> added;
  for (const Json& token : member(json, "added_tokens", Json::array())) {
    added[token.at("content")] = as_added_token(token, false);
    const int64_t id = ids[token.at("content")] = token.at("id").get<int32_t>();
    next = std::max(next, id + 1);
  }
  // A new token gets the next id, whichever the config gives it.
  const auto add = [&](Json token) {
    const std::string content = token["content"];
    if (content.empty() || std::exchange(added[content], token) == token) return;
    if (!ids.contains(content)) ids[content] = next++;
    token["id"] = ids[content];
    missing.push_back(token);
  };
  for (const auto& [id, token] : numbered) add(token);
  // The model has no row for a pad token or the like that is in no vocabulary.
  for (const Json& token : named) {
    if (ids.contains(token["content"]) && !added.contains(token["content"])) add(token);
  }
  for (const Json& token : special) {
    if (!added.contains(token["content"])) add(token);
  }
  return missing;
}

/// SentencePiece's mark of a word's start comes from a Metaspace, or in older files from a Prepend.
void set_first_mark(Json& part, bool is_wanted) {
  if (!part.is_object()) return;
  for (const char* key : {"pretokenizers", "normalizers"}) {
    if (!part.contains(key)) continue;
    for (Json& inner : part[key]) set_first_mark(inner, is_wanted);
  }
  const auto type = member<std::string>(part, "type", "");
  if (type == "Prepend" && !is_wanted) part["prepend"] = "";
  const bool has_it = member(part, "add_prefix_space", true) &&
                      member<std::string>(part, "prepend_scheme", "") != "never";
  if (type != "Metaspace" || has_it == is_wanted) return;
  part.erase("add_prefix_space");
  part["prepend_scheme"] = is_wanted ? "always" : "never";
}

/// Llama's class marks words' starts with a Metaspace, though its older files have normalisers do
/// that. Only a `legacy` one has a mark after each special token.
void mark_words_as_llama(Json& json, bool is_legacy) {
  const Json& splitter = json["pre_tokenizer"];
  const bool has_marks = splitter.is_null()
                             ? json["normalizer"].dump().find("▁") != std::string::npos
                             : member<std::string>(splitter, "type", "") == "Metaspace";
  if (!has_marks) return;
  json["normalizer"] = nullptr;
  json["pre_tokenizer"] = {{"type", "Metaspace"},
                           {"replacement", "▁"},
                           {"prepend_scheme", is_legacy ? "always" : "first"},
                           {"split", false}};
}

}  // namespace

Json with_parts_of_config(Json json, const Json& config) {
  if (config.contains("legacy")) mark_words_as_llama(json, config["legacy"]);
  // The classes of BERT, GPT-2 and their kin build these parts from the config.
  const auto put = [&](const char* part, const char* type, const char* key, const char* given) {
    if (config.contains(given) && json[part].is_object() && json[part]["type"] == type)
      json[part][key] = config[given];
  };
  put("normalizer", "BertNormalizer", "lowercase", "do_lower_case");
  put("normalizer", "BertNormalizer", "strip_accents", "strip_accents");
  put("normalizer", "BertNormalizer", "handle_chinese_chars", "tokenize_chinese_chars");
  put("pre_tokenizer", "ByteLevel", "add_prefix_space", "add_prefix_space");
  for (const char* part : {"normalizer", "pre_tokenizer"}) {
    if (config.contains("add_prefix_space")) set_first_mark(json[part], config["add_prefix_space"]);
  }
  for (const Json& token : member(config, "added_tokens", Json::array())) {
    Json& known = json["added_tokens"];
    const auto same = std::find_if(known.begin(), known.end(), [&](const Json& other) {
      return other.at("content") == token.at("content");
    });
    (same != known.end() ? *same : known.emplace_back()) = token;
  }
  return json;
}

}  // namespace tokenizer_json

std::string overriding_keys(std::string_view config, std::string_view json) {
  using namespace tokenizer_json;
  constexpr double kNoLimit = 1e9;  // transformers writes 1e30.
  nlohmann::json kept = nlohmann::json::object();
  try {
    const nlohmann::json given = parse_shallow(config);
    if (const double length = member(given, "model_max_length", member(given, "max_len", 0.0));
        length >= 1)
      kept["model_max_length"] = static_cast<int64_t>(std::min(length, kNoLimit));
    for (const char* key : {"truncation_side", "padding_side"}) {
      if (const auto side = member<std::string>(given, key, ""); !side.empty()) kept[key] = side;
    }
    if (member(given, "split_special_tokens", false)) kept["split_special_tokens"] = true;
    if (const nlohmann::json added = tokens_to_add(given, json); !added.empty())
      kept["added_tokens"] = added;
    // These classes take the file's parts as they are.
    const auto kind = member<std::string>(given, "tokenizer_class", "");
    // Without types, a model takes both texts of a pair for the first.
    const nlohmann::json no_types = {"input_ids", "attention_mask"};
    const nlohmann::json inputs = member(given, "model_input_names",
                                         kind == "TokenizersBackend" ? no_types : nlohmann::json());
    if (inputs.is_array() && std::count(inputs.begin(), inputs.end(), "token_type_ids") == 0)
      kept["model_input_names"] = no_types;
    if (kind == "PreTrainedTokenizerFast" || kind == "TokenizersBackend") return kept.dump();
    if (kind == "LlamaTokenizer" || kind == "LlamaTokenizerFast")
      kept["legacy"] = member(given, "legacy", false);
    for (const char* key :
         {"do_lower_case", "strip_accents", "tokenize_chinese_chars", "add_prefix_space"}) {
      if (given.contains(key) && given[key].is_boolean()) kept[key] = given[key];
    }
  } catch (const nlohmann::json::exception& fault) {
    throw InputError(
        fmt::format("the tokenizer_config.json beside it is damaged ({})", fault.what()));
  }
  return kept.dump();
}

std::string with_overriding_keys(std::string_view json, std::string_view keys) {
  using namespace tokenizer_json;
  const nlohmann::json file = parse_shallow(json);
  const nlohmann::json changed = with_parts_of_config(file, parse_shallow(keys));
  return changed == file ? std::string(json) : changed.dump();
}

std::string canonical_tokenizer_json(std::string_view json, std::string_view keys) {
  using namespace tokenizer_json;
  const nlohmann::json config = parse_shallow(keys);
  nlohmann::json parts = with_parts_of_config(parse_shallow(json), config);
  for (const char* key : {"padding", "truncation", "decoder"}) parts.erase(key);
  parts["split_special_tokens"] = member(config, "split_special_tokens", false);
  return parts.dump();
}

std::string with_legacy_files(std::string_view config, std::string_view special_tokens_map,
                              std::string_view added_tokens, std::string_view json) {
  using namespace tokenizer_json;
  try {
    nlohmann::json keys = parse_shallow(config);
    if (keys.contains("added_tokens_decoder")) return std::string(config);
    keys.update(parse_shallow(special_tokens_map));
    nlohmann::json added = parse_shallow(added_tokens);
    if (added.empty()) return keys.dump();
    for (const auto& token : member(parse_shallow(json), "added_tokens", nlohmann::json::array()))
      added.erase(token.at("content").get<std::string>());
    for (const auto& [content, id] : added.items()) {
      keys["added_tokens_decoder"][id.dump()] = {{"content", content},
                                                 {"special", names_as_special(keys, content)}};
    }
    return keys.dump();
  } catch (const nlohmann::json::exception& fault) {
    throw InputError(fmt::format("a file of settings beside it is damaged ({})", fault.what()));
  }
}

}  // namespace tutti

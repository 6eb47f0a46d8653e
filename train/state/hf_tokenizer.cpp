#include "train/state/hf_tokenizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <nlohmann/json.hpp>

#include "io/data/text/tokenizer_files.h"
#include "io/files/file.h"
#include "models/transformers/decoder.h"
#include "train/tasks/generation.h"

namespace tutti {
namespace {

using TokenizerKeys = nlohmann::ordered_json;

TokenizerKeys keys_in(const Setting& description, const char* name) {
  const Setting* text = description.find(name);
  return text != nullptr ? TokenizerKeys::parse(text->text()) : TokenizerKeys::object();
}

/// A model's own class of tokenizer builds BERT's normalizer from the config, with defaults of its
/// own for what that leaves out.
void describe_normalizer(const std::string& file, TokenizerKeys& config) {
  const nlohmann::json normalizer = nlohmann::json::parse(file)["normalizer"];
  if (!normalizer.is_object() || normalizer.value("type", "") != "BertNormalizer") return;
  for (const auto& [key, own] : {std::pair("do_lower_case", "lowercase"),
                                 {"strip_accents", "strip_accents"},
                                 {"tokenize_chinese_chars", "handle_chinese_chars"}}) {
    if (normalizer.contains(own)) config[key] = normalizer[own];
  }
}

/// The inputs that a classifier takes, and how they are padded and cut.
void describe_batches(const HfModel& model, const Decoder* decoder, const Setting& text,
                      TokenizerKeys& config) {
  const std::shared_ptr<const Tokenizer> tokenizer = tokenizer_of(text);
  const std::map<int64_t, std::string>& special = tokenizer->vocabulary().special;
  config["model_input_names"] = keys_in(text, "tokenizer_config")
                                    .value("model_input_names", TokenizerKeys(model.input_names()));
  config["padding_side"] = "right";
  const Setting* fitted = text.find("padding");
  std::optional<int64_t> padding = tokenizer->vocabulary().padding.id;
  if (fitted != nullptr && !fitted->is_null()) padding = fitted->integer();
  // Any other padding would pass for a text's last token.
  if (decoder != nullptr && decoder->padding()) padding = decoder->padding();
  if (padding && special.contains(*padding)) config["pad_token"] = special.at(*padding);
  for (const auto& [key, token] : {std::pair("cls_token", "[CLS]"),
                                   {"sep_token", "[SEP]"},
                                   {"mask_token", "[MASK]"},
                                   {"mask_token", "<mask>"},
                                   {"unk_token", "[UNK]"},
                                   {"unk_token", "<unk>"}}) {
    if (const auto id = tokenizer->id_of(token); id && special.contains(*id))
      config.emplace(key, token);
  }
  // So that transformers, given `truncation=True`, cuts a text where `tutti predict` does.
  if (const Setting* longest = text.find("longest")) {
    config["model_max_length"] =
        longest->is_null() ? std::ranges::max(text["buckets"].integers()) : longest->integer();
  }
}

/// Returns the keys of the config that go with the file.
TokenizerKeys write_tokenizer_json(const Preparation& preparation, const Setting& text,
                                   const std::filesystem::path& folder) {
  TokenizerKeys keys = keys_in(text, "tokenizer_config");
  // Each tagged word had a blank before it.
  const Setting* reading = preparation.fitted.find("settings");
  if (reading != nullptr && reading->find("words") != nullptr) keys["add_prefix_space"] = true;
  // The generic class takes this file as it is, and the others rebuild it from the config.
  const Setting* json = text.find("tokenizer_json");
  const std::string file =
      json != nullptr ? with_overriding_keys(json->text(), keys.dump()) : byte_tokenizer_json();
  write_file_atomically(folder / "tokenizer.json", file);
  keys.erase("added_tokens");
  describe_normalizer(file, keys);
  return keys;
}

/// The same. This class runs SentencePiece itself, where the others convert its model.
TokenizerKeys write_sentencepiece(const Setting& text, const std::filesystem::path& folder) {
  write_file_atomically(folder / "tokenizer.model",
                        boost::algorithm::unhex(text["sentencepiece"].text()));
  const Tokenizer::Vocabulary vocabulary = tokenizer_of(text)->vocabulary();
  TokenizerKeys keys{{"tokenizer_class", "SentencePieceBackend"},
                     {"split_special_tokens", true},
                     {"token_type_ids_pattern", "all_zeros"}};
  std::vector<std::string> added;
  for (const auto& [name, piece] :
       {std::pair("bos", vocabulary.single.front()), {"eos", vocabulary.single.back()}}) {
    if (piece.special.empty()) continue;
    keys[fmt::format("{}_token", name)] = vocabulary.special.at(piece.special[0]);
    added.emplace_back(name);
  }
  keys["special_tokens_pattern"] = added.empty() ? "none" : fmt::to_string(fmt::join(added, "_"));
  return keys;
}

}  // namespace

std::optional<std::string> obstacle_to_tokenizer(const Preparation& preparation) {
  const Setting* text = preparation.fitted.find("text");
  const Setting* columns = preparation.fitted.find("columns");
  if (text == nullptr || columns == nullptr || (*columns)["texts"].items().size() < 2 ||
      !(*text)["add_bos"].flag() || !(*text)["add_eos"].flag())
    return std::nullopt;
  return "transformers does not give both texts of a pair add_bos and add_eos";
}

TokenIds write_tokenizer(const TrainedModel& trained, const std::filesystem::path& folder) {
  const std::optional<ChatTokenizer> tokenizer =
      tokenizer_of_model(trained.task.model_settings(), &trained.preparation);
  if (!tokenizer) return {};
  const Setting& parts = tokenizer->description();
  const Setting* used = trained.preparation.fitted.find("text");
  const Setting& text = used != nullptr ? *used : parts["text"];

  TokenizerKeys config = keys_in(parts, "tokenizer_config.json");
  config.update(text.find("sentencepiece") != nullptr
                    ? write_sentencepiece(text, folder)
                    : write_tokenizer_json(trained.preparation, text, folder));
  if (!config["tokenizer_class"].is_string()) config["tokenizer_class"] = "PreTrainedTokenizerFast";
  for (const std::string& key : parts["tokens"].keys())
    config.emplace(key, parts["tokens"][key].text());
  config.erase("name_or_path");
  if (const HfModel& model = *HfModel::in(trained.task.model()); model.classifier())
    describe_batches(model, Decoder::in(trained.task.model()), text, config);
  if (tokenizer->has_template()) {
    config["chat_template"] = parts["chat_template"].text();
    write_file_atomically(folder / "chat_template.jinja", parts["chat_template"].text());
  }
  write_file_atomically(folder / "tokenizer_config.json", config.dump(2) + "\n");

  if (!trained.task.model().is_causal()) return {};
  const TokenIds stops = tokenizer->stop_tokens();
  TokenizerKeys generation = keys_in(parts, "generation_config.json");
  generation.erase("_from_model_config");
  if (!stops.empty())
    generation["eos_token_id"] = stops.size() == 1 ? TokenizerKeys(stops[0]) : TokenizerKeys(stops);
  write_file_atomically(folder / "generation_config.json", generation.dump(2) + "\n");
  return stops;
}

}  // namespace tutti

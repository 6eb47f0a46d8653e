#pragma once

// The stages of a Hugging Face `tokenizer.json`, each built from its part of the file. Private to
// this folder, since it includes the JSON library.

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include <array>
#include "io/data/text/unicode.h"

namespace tutti::tokenizer_json {

using Json = nlohmann::json;
using Words = std::vector<std::string>;
using Normalizer = std::function<std::string(std::string_view)>;
/// Appends the words of a piece, which may be the first of its text.
using PreTokenizer = std::function<void(std::string_view piece, bool is_first, Words&)>;

/// From a token to the bytes that it adds to a text.
struct Decoding {
  std::function<std::string(const std::string& token)> spell;
  bool strips_first_blank = false;
};

/// The printable character that stands for each byte in GPT-2's vocabulary.
const std::array<char32_t, 256>& byte_characters();

Decoding decoding_of(const Json& whole);
std::vector<Normalizer> normalizers_of(const Json& whole);
std::vector<PreTokenizer> pre_tokenizers_of(const Json& whole);

[[noreturn]] void refuse(std::string_view part, std::string_view kind);

/// A member that may be null or absent.
template <typename T>
T member(const Json& json, const char* key, T fallback) {
  return json.contains(key) && !json[key].is_null() ? json[key].get<T>() : std::move(fallback);
}

/// Visits a part of the tokenizer with its type or, if it is a sequence, each of its parts.
void for_each_part(const Json& whole, const char* key, const char* list,
                   const std::function<void(const std::string&, const Json&)>& visit);

/// A part's `pattern`, which is a regular expression or a plain string.
unicode::Pattern pattern_of(const Json& part);

/// Throws an `InputError` if it nests deeper than any tokenizer does.
Json parse_shallow(std::string_view text);
/// The whole file with what the `overriding_keys` change in its parts.
Json with_parts_of_config(Json json, const Json& config);

}  // namespace tutti::tokenizer_json

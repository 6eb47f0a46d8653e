#include "io/data/text/tokenizer.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/error.h"

namespace tutti {
namespace {

using NewSentencePiece = Tokenizer* (*)(std::string_view, bool, bool);

NewSentencePiece load_sentencepiece() {
#ifdef __SANITIZE_ADDRESS__
  throw InputError("SentencePiece cannot be loaded under AddressSanitizer");
#endif
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&parse_sentencepiece), &library);
  const auto path =
      std::filesystem::path(library.dli_fname).replace_filename("libtutti_sentencepiece.so");
  // It must find its own protobuf before ours.
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  void* entry = module != nullptr ? dlsym(module, "tutti_new_sentencepiece") : nullptr;
  if (entry == nullptr) throw Error(std::string("cannot load SentencePiece: ") + dlerror());
  return reinterpret_cast<NewSentencePiece>(entry);
}

}  // namespace

Tokenizer::Encoding Tokenizer::encode(std::span<const std::string_view> texts,
                                      int64_t limit) const {
  const Template& pieces = texts.size() == 1 ? vocabulary().single : vocabulary().pair;
  int64_t room = limit;
  for (const Piece& piece : pieces) room -= std::ssize(piece.special);
  room = std::max<int64_t>(room, 0);

  std::array<TokenIds, 2> tokens;
  for (size_t i = 0; i < texts.size(); ++i) tokenize(texts[i], tokens.at(i));
  if (std::ssize(tokens[0]) + std::ssize(tokens[1]) > room) {
    const size_t shorter = tokens[0].size() > tokens[1].size() ? 1 : 0;
    tokens[shorter].resize(std::min(std::ssize(tokens[shorter]), room / 2));
    tokens[1 - shorter].resize(room - tokens[shorter].size());
  }
  Encoding encoding;
  for (const Piece& piece : pieces) {
    const TokenIds& own = piece.text ? tokens.at(*piece.text) : piece.special;
    encoding.ids.insert(encoding.ids.end(), own.begin(), own.end());
    encoding.ids.resize(std::min(std::ssize(encoding.ids), limit));
    encoding.types.resize(encoding.ids.size(), piece.type);
  }
  return encoding;
}

std::unique_ptr<Tokenizer> parse_sentencepiece(std::string_view model, bool adds_bos,
                                               bool adds_eos) {
  static const NewSentencePiece make = load_sentencepiece();
  return std::unique_ptr<Tokenizer>(make(model, adds_bos, adds_eos));
}

}  // namespace tutti

// The module libtutti_sentencepiece. Debian's SentencePiece exports its own, older copy of
// protobuf, so it cannot be linked into a program that has ours. It is loaded on demand instead,
// and kept apart.

#include <sentencepiece_processor.h>

#include "io/data/dataset/dataset.h"
#include "io/data/text/pieces.h"
#include "io/data/text/tokenizer.h"

namespace tutti {
namespace {

class SentencePiece final : public Tokenizer {
 public:
  SentencePiece(std::string_view model, bool adds_bos, bool adds_eos) {
    if (!processor_.LoadFromSerializedProto(model).ok())
      throw InputError("this is neither a tokenizer.json nor a SentencePiece model");
    if ((adds_bos && processor_.bos_id() < 0) || (adds_eos && processor_.eos_id() < 0))
      throw InputError("this model lacks the token that 'add_bos' or 'add_eos' asks for");
    const auto frame = [&](size_t texts) {
      Template pieces;
      for (size_t text = 0; text < texts; ++text) {
        if (adds_bos) pieces.push_back({.special = {processor_.bos_id()}});
        pieces.push_back({.text = text});
        if (adds_eos) pieces.push_back({.special = {processor_.eos_id()}});
      }
      return pieces;
    };
    vocabulary_ = {.size = processor_.GetPieceSize(), .single = frame(1), .pair = frame(2)};
    vocabulary_.strips_first_blank = true;
    for (const int id : {processor_.bos_id(), processor_.eos_id()}) {
      if (id >= 0) vocabulary_.special[id] = processor_.IdToPiece(id);
    }
    if (processor_.pad_id() >= 0) vocabulary_.padding.id = processor_.pad_id();
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  void tokenize(std::string_view text, TokenIds& ids) const override {
    std::vector<int> own;
    if (const auto status = processor_.Encode(text, &own); !status.ok())
      throw BadSample(status.ToString());
    ids.insert(ids.end(), own.begin(), own.end());
  }
  std::optional<int64_t> id_of(std::string_view token) const override {
    const int id = processor_.PieceToId(token);
    return processor_.IdToPiece(id) == token ? std::optional<int64_t>(id) : std::nullopt;
  }

  void tokenize_quoted(std::string_view text, TokenIds& ids) const override { tokenize(text, ids); }

  std::string spelling(int64_t id) const override {
    if (id >= vocabulary_.size) return {};
    return spelling_of_piece(processor_.IdToPiece(static_cast<int>(id)));
  }

 private:
  sentencepiece::SentencePieceProcessor processor_;
  Vocabulary vocabulary_;
};

}  // namespace

extern "C" Tokenizer* tutti_new_sentencepiece(std::string_view model, bool adds_bos,
                                              bool adds_eos) {
  return new SentencePiece(model, adds_bos, adds_eos);
}

}  // namespace tutti

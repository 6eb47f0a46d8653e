#include "io/data/formats/token_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "io/data/dataset/setting_json.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/token_file.h"
#include "io/data/sources/file_set.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

template <typename Token>
class TokenStream final : public Dataset {
 public:
  TokenStream(const Setting& settings, std::vector<MappedFile> files, size_t header_bytes = 0,
              std::optional<int64_t> vocabulary = int64_t{std::numeric_limits<Token>::max()} + 1,
              Setting fitted = {})
      : files_(std::move(files)),
        fitted_(std::move(fitted)),
        length_(settings["sequence_length"].integer()),
        fields_(next_token_fields(length_, vocabulary)) {
    for (MappedFile& file : files_) {
      if (file.bytes.size < header_bytes || (file.bytes.size - header_bytes) % sizeof(Token) != 0) {
        settings["path"].reject(
            fmt::format("{} has {} bytes, which is not a header of {} and whole tokens of {}; "
                        "check 'dtype', or "
                        "copy the file again",
                        file.path.string(), file.bytes.size, header_bytes, sizeof(Token)));
      }
      file.bytes = file.bytes.from(header_bytes);
      starts_.push_back(starts_.back() + static_cast<int64_t>(file.bytes.size / sizeof(Token)));
    }
    if (starts_.back() <= length_) {
      settings["sequence_length"].reject(
          fmt::format("the files hold {} tokens, and one sample takes {}; lower it", starts_.back(),
                      length_ + 1));
    }
  }

  int64_t size() const override { return (starts_.back() - 1) / length_; }
  const Fields& fields() const override { return fields_; }
  int64_t token_count(int64_t /*sample*/) const override { return length_; }
  bool is_stream() const override { return true; }
  Setting fitted() const override { return fitted_; }
  FileList files() const override {
    return {std::ssize(files_), [this](int64_t file) { return files_[file].path; }};
  }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    auto* tokens = reinterpret_cast<int64_t*>(out);
    int64_t position = first_token(sample, field);
    const int64_t end = position + length_;
    for (size_t file = file_at(position); position < end; ++file) {
      const char* bytes = files_[file].bytes.memory.get();
      for (const int64_t stop = std::min(end, starts_[file + 1]); position < stop; ++position) {
        Token token = 0;
        std::memcpy(&token, bytes + ((position - starts_[file]) * sizeof token), sizeof token);
        *tokens++ = token;
      }
      files_[file].require_whole();
    }
  }

  std::string fingerprint() const override {
    std::vector<std::string_view> contents;
    for (const MappedFile& file : files_) contents.push_back(file.bytes.view());
    return fmt::format("{} tokens, {:016x}", starts_.back(),
                       probe_checksum(to_string(fields_), contents));
  }

  std::string locate(int64_t sample, size_t field) const override {
    const int64_t position = first_token(sample, field);
    const size_t file = file_at(position);
    return fmt::format("{}, sample {} (from token {} on)", files_[file].path.string(), sample,
                       position - starts_[file]);
  }

 private:
  int64_t first_token(int64_t sample, size_t field) const {
    return (sample * length_) + (fields_[field].role == Field::Role::target ? 1 : 0);
  }
  size_t file_at(int64_t position) const {
    return std::ranges::upper_bound(starts_, position) - starts_.begin() - 1;
  }

  std::vector<MappedFile> files_;
  Setting fitted_;
  std::vector<int64_t> starts_{0};  ///< The place of each file's first token, and then the total.
  int64_t length_;
  Fields fields_;
};

std::unique_ptr<Dataset> open_tokens(const Setting& settings, const Opening& opening) {
  const std::vector<MappedFile> files = map_files(settings["path"]);
  TokenLayout layout = stated_token_layout(settings);
  for (const MappedFile& file : files) {
    if (settings["header_bytes"].integer() == 0)
      require_bare(file.bytes.view(), file.path, settings["path"]);
    if (opening.version == 1) continue;
    const TokenLayout own = find_token_layout(file, settings);
    if (&file != &files.front() && own != layout) {
      settings["path"].reject(
          fmt::format("{} and {} have different headers or types; write them alike",
                      files.front().path.string(), file.path.string()));
    }
    layout = own;
  }
  const size_t header = layout.header_bytes;
  switch (layout.token_bytes) {
    case 1: return std::make_unique<TokenStream<uint8_t>>(settings, files, header);
    case 2: return std::make_unique<TokenStream<uint16_t>>(settings, files, header);
    case 4: return std::make_unique<TokenStream<uint32_t>>(settings, files, header);
    default: return std::make_unique<TokenStream<int64_t>>(settings, files, header, std::nullopt);
  }
}

/// The index's text has each token in four bytes, and its column has where each file's tokens end.
Index tokenize(const std::vector<MappedFile>& files, const Tokenizer& tokenizer,
               bool frames_files) {
  Index index{.columns = {{}}};
  const auto append = [&](std::span<const int64_t> ids) {
    for (const int64_t id : ids) index.text.append(reinterpret_cast<const char*>(&id), 4);
  };
  for (const MappedFile& file : files) {
    if (!unicode::is_valid(file.bytes.view()))
      throw InputError(file.path.string() + " is not UTF-8; save it as that");
    for (const Tokenizer::Piece& piece : tokenizer.vocabulary().single) {
      if (piece.text) tokenizer.tokenize_long(file.bytes.view(), append);
      if (frames_files) append(piece.special);
    }
    index.columns[0].push_back(std::ssize(index.text));
  }
  return index;
}

std::unique_ptr<Dataset> open_text(const Setting& settings, const Opening& opening) {
  std::vector<MappedFile> files = map_files(settings["path"]);
  for (MappedFile& file : files) file.bytes = plain_text(file, settings["path"]);
  const TextCoder coder(settings, opening);
  const Setting fitted = Setting::map({{"text", coder.fitted()}});
  if (coder.takes_bytes())
    return std::make_unique<TokenStream<uint8_t>>(settings, files, 0, 256, fitted);

  const auto stamp = [&] {
    std::string all = to_json(fitted);
    for (const MappedFile& file : files) all += file_stamp(file.path);
    return all;
  };
  const bool frames_files = opening.version > 1 && coder.fitted().find("sentencepiece") != nullptr;
  const auto index = opening.index(
      settings, stamp, [&] { return tokenize(files, coder.tokenizer(), frames_files); });
  size_t start = 0;
  for (size_t i = 0; i < files.size(); ++i) {
    const auto end = static_cast<size_t>(index->columns[0].at(i));
    files[i].bytes = {.memory = {index, index->text.data() + start}, .size = end - start};
    start = end;
  }
  return std::make_unique<TokenStream<uint32_t>>(settings, files, 0,
                                                 coder.tokenizer().vocabulary().size, fitted);
}

}  // namespace

Option sequence_length_option() {
  return option::integer("sequence_length", "Tokens in a sample.").at_least(1).at_most(1 << 24);
}

Fields next_token_fields(int64_t length, std::optional<int64_t> vocabulary) {
  const TensorType type{DType::int64, {length}};
  return {{.name = "input", .type = type, .classes = vocabulary},
          {.name = "target", .role = Field::Role::target, .type = type, .classes = vocabulary}};
}

void add_token_stream_formats(DataFormats& formats) {
  formats.add({"text", "Plain text for a language model.",
               with_tokenizer_options({file_set_option(), sequence_length_option()}),
               FormatTraits{.is_token_stream = true, .inherited_keys = {"sequence_length"}}},
              open_text);
  formats.add(
      {"tokens",
       "Token numbers for a language model, as nanoGPT or llm.c writes them.",
       {file_set_option(), sequence_length_option(),
        option::choice("dtype",
                       "The type of a token, little-endian, unless the file has llm.c's header.",
                       {"uint8", "uint16", "uint32", "int64"})
            .defaults_to("uint16"),
        option::integer("header_bytes", "What to skip at the start of each file.")
            .defaults_to(0)
            .at_least(0)},
       FormatTraits{.is_token_stream = true,
                    .inherited_keys = {"sequence_length", "dtype", "header_bytes"}}},
      open_tokens);
}

}  // namespace tutti

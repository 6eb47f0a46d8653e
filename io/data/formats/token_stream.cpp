#include "io/data/formats/token_stream.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "io/data/file_set.h"
#include "io/data/formats/built_in.h"

namespace tutti {
namespace {

static_assert(std::endian::native == std::endian::little, "token files are little-endian");

template <typename Token>
class TokenStream final : public Dataset {
 public:
  TokenStream(const Setting& settings, size_t header_bytes)
      : files_(map_files(settings["path"])),
        length_(settings["sequence_length"].integer()),
        fields_(next_token_fields(length_, int64_t{1} << (8 * sizeof(Token)))) {
    for (MappedFile& file : files_) {
      if (settings["format"].is("text")) {
        file.bytes = plain_text(file, settings["path"]);
      } else if (header_bytes == 0) {
        require_bare(file.bytes.view(), file.path, settings["path"]);
      }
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
  bool is_stream() const override { return true; }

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
  std::vector<int64_t> starts_{0};  ///< The place of each file's first token, and then the total.
  int64_t length_;
  Fields fields_;
};

std::unique_ptr<Dataset> open_tokens(const Setting& settings, const Opening& /*opening*/) {
  const auto header = static_cast<size_t>(settings["header_bytes"].integer());
  if (settings["dtype"].is("uint8"))
    return std::make_unique<TokenStream<uint8_t>>(settings, header);
  if (settings["dtype"].is("uint16"))
    return std::make_unique<TokenStream<uint16_t>>(settings, header);
  return std::make_unique<TokenStream<uint32_t>>(settings, header);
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
  formats.add(
      {"text",
       "Plain text for a language model. Each byte is a token.",
       {file_set_option(), sequence_length_option()}},
      [](const Setting& settings, const Opening&) { return std::make_unique<TokenStream<uint8_t>>(settings, 0); });
  formats.add({"tokens",
               "Token numbers for a language model, as nanoGPT writes them.",
               {file_set_option(), sequence_length_option(),
                option::choice("dtype", "Of a token, little-endian.", {"uint8", "uint16", "uint32"})
                    .defaults_to("uint16"),
                option::integer("header_bytes", "What to skip at the start of each file.")
                    .defaults_to(0)
                    .at_least(0)}},
              open_tokens);
}

}  // namespace tutti

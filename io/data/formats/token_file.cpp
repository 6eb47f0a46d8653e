#include "io/data/formats/token_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

namespace tutti {
namespace {

/// llm.c's header is 256 int32: a magic number that says the type, a version, and the count.
std::optional<TokenLayout> llmc_layout(const MappedFile& file, const Setting& settings) {
  constexpr size_t kHeaderBytes = 1024;
  constexpr uint32_t kGpt2 = 20240520;
  constexpr uint32_t kLlama3 = 20240801;
  constexpr uint32_t kHellaSwag = 20240522;
  std::array<uint32_t, 3> header{};
  if (file.bytes.size < sizeof header) return std::nullopt;
  std::memcpy(header.data(), file.bytes.memory.get(), sizeof header);
  const auto [magic, version, count] = header;
  if (magic == kHellaSwag)
    settings["path"].reject(file.path.string() +
                            " holds llm.c's questions, not a text; leave it out");
  if (magic != kGpt2 && magic != kLlama3) return std::nullopt;
  const TokenLayout layout{kHeaderBytes, magic == kGpt2 ? sizeof(uint16_t) : sizeof(uint32_t)};
  if (const size_t bytes = kHeaderBytes + (count * layout.token_bytes); bytes != file.bytes.size) {
    settings["path"].reject(fmt::format(
        "{} is {}: by its header it has {} tokens in {} bytes, but it has {} bytes; copy it again",
        file.path.string(), bytes > file.bytes.size ? "cut short" : "too long", count, bytes,
        file.bytes.size));
  }
  return layout;
}

/// Whether numbers of `width` bytes are the halves of wider ones. A vocabulary leaves the upper
/// halves of those 0 or very small, which no text does to every other token.
bool are_halves(std::string_view bytes, size_t width) {
  constexpr size_t kLeastPairs = 8;
  constexpr size_t kMostPairs = 1 << 14;
  const size_t pairs = std::min(bytes.size() / (2 * width), kMostPairs);
  if (pairs < kLeastPairs || bytes.size() % (2 * width) != 0) return false;
  std::array<uint64_t, 2> greatest{};
  for (size_t i = 0; i < 2 * pairs; ++i) {
    uint64_t number = 0;
    std::memcpy(&number, &bytes[i * width], width);
    greatest[i % 2] = std::max(greatest[i % 2], number);
  }
  const auto [lower, upper] = greatest;
  constexpr uint64_t kSmall = 16;
  return upper < kSmall && lower > upper * kSmall * kSmall;
}

}  // namespace

TokenLayout stated_token_layout(const Setting& settings) {
  const Setting& dtype = settings["dtype"];
  return {static_cast<size_t>(settings["header_bytes"].integer()), dtype.is("uint8")    ? 1U
                                                                   : dtype.is("uint16") ? 2U
                                                                   : dtype.is("uint32") ? 4U
                                                                                        : 8U};
}

TokenLayout find_token_layout(const MappedFile& file, const Setting& settings) {
  if (const std::optional<TokenLayout> own = llmc_layout(file, settings)) return *own;
  const TokenLayout stated = stated_token_layout(settings);
  const std::string_view tokens =
      file.bytes.view().substr(std::min(stated.header_bytes, file.bytes.size));
  constexpr size_t kProbedBytes = 256;
  if (stated.token_bytes > 1 && tokens.size() >= kProbedBytes &&
      tokens.substr(0, kProbedBytes).find_first_not_of("0123456789,[] \t\r\n") == tokens.npos) {
    settings["path"].reject(fmt::format(
        "{} has its tokens written out as text; save them in binary, as with NumPy's tofile",
        file.path.string()));
  }
  size_t width = stated.token_bytes;
  while (width < sizeof(int64_t) && are_halves(tokens, width)) width *= 2;
  if (width == stated.token_bytes) return stated;
  settings["dtype"].reject(
      fmt::format("it is {}, but the tokens of {} have {} bits, for every other number is 0 or "
                  "nearly; set 'dtype: {}int{}'",
                  settings["dtype"].text(), file.path.string(), 8 * width,
                  width == sizeof(int64_t) ? "" : "u", 8 * width));
}

}  // namespace tutti

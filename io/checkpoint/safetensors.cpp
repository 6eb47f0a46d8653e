#include "io/checkpoint/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

using SortedJson = nlohmann::json;

static_assert(std::endian::native == std::endian::little);

/// In the order of `DType`.
constexpr auto kTypeNames = std::to_array<std::string_view>(
    {"BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"});
static_assert(kTypeNames.size() == static_cast<size_t>(DType::float64) + 1);

constexpr std::string_view kMetadata = "__metadata__";
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // As in the reference implementation.
constexpr int kMaxHeaderDepth = 3;

struct Entry {
  std::string name;
  TensorType type;
  std::pair<uint64_t, uint64_t> range;
};

Entry parse_entry(const std::string& name, const SortedJson& json) {
  const auto type_name = json.at("dtype").get<std::string>();
  const auto* found = std::ranges::find(kTypeNames, type_name);
  if (found == kTypeNames.end()) {
    throw Error(fmt::format("'{}' has the unsupported type {}", name, type_name));
  }
  const SortedJson& offsets = json.at("data_offsets");
  return {.name = name,
          .type = {static_cast<DType>(found - kTypeNames.begin()), json.at("shape").get<Shape>()},
          .range = {offsets.at(0).get<uint64_t>(), offsets.at(1).get<uint64_t>()}};
}

/// In the order of their data.
std::vector<Entry> parse_header(std::string_view text) {
  const SortedJson header =
      SortedJson::parse(text, [](int depth, SortedJson::parse_event_t, SortedJson&) {
        if (depth > kMaxHeaderDepth) throw Error("its header nests too deeply");
        return true;
      });
  if (!header.is_object()) throw Error("its header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadata) entries.push_back(parse_entry(item.key(), item.value()));
  }
  std::ranges::sort(entries, {}, &Entry::range);
  return entries;
}

NamedTensors parse(std::string_view content) {
  uint64_t header_bytes = 0;
  if (content.size() < sizeof header_bytes) throw Error("it is cut short");
  std::memcpy(&header_bytes, content.data(), sizeof header_bytes);
  content.remove_prefix(sizeof header_bytes);
  if (header_bytes > kMaxHeaderBytes) throw Error("its header would be over 100 MB");
  if (header_bytes > content.size()) throw Error("it is cut short");
  const std::string_view data = content.substr(header_bytes);

  NamedTensors tensors;
  uint64_t position = 0;
  for (const auto& [name, type, range] : parse_header(content.substr(0, header_bytes))) {
    if (range != std::pair<uint64_t, uint64_t>(position, position + type.bytes())) {
      throw Error(fmt::format("the bytes of '{}' do not fit its type or its neighbours'", name));
    }
    if (range.second > data.size()) throw Error("it is cut short");
    const Tensor& tensor = tensors[name] = Tensor::empty(type);
    std::copy_n(data.data() + position, type.bytes(), reinterpret_cast<char*>(tensor.data()));
    position = range.second;
  }
  if (position != data.size()) throw Error("it goes on after its last tensor");
  return tensors;
}

/// Calls `write` with the pieces of the file.
template <typename Write>
auto encode(const NamedTensors& tensors, const Write& write) {
  std::vector<std::pair<std::string, Tensor>> ordered;
  for (const auto& [name, tensor] : tensors) {
    if (name == kMetadata) throw Error(fmt::format("no tensor can be saved as '{}'", name));
    ordered.emplace_back(name, tensor.to(cpu_backend()));
  }
  // With the widest elements first, every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });

  SortedJson header = SortedJson::object();
  std::vector<std::string_view> pieces(2);
  uint64_t position = 0;
  for (const auto& [name, tensor] : ordered) {
    const size_t bytes = tensor.type().bytes();
    header[name] = {{"dtype", kTypeNames[static_cast<size_t>(tensor.dtype())]},
                    {"shape", tensor.shape()},
                    {"data_offsets", {position, position + bytes}}};
    pieces.emplace_back(reinterpret_cast<const char*>(tensor.data()), bytes);
    position += bytes;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  pieces[0] = {length.data(), length.size()};
  pieces[1] = text;
  return write(pieces);
}

}  // namespace

uint64_t write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  return encode(tensors, [&](std::span<const std::string_view> pieces) {
    write_file(path, pieces);
    return checksum(pieces);
  });
}

void replace_safetensors(const std::filesystem::path& path, const NamedTensors& tensors) {
  encode(tensors,
         [&](std::span<const std::string_view> pieces) { write_file_atomically(path, pieces); });
}

NamedTensors parse_safetensors(std::string_view content, std::string_view source) {
  const auto invalid = [&](const std::exception& cause) {
    return InputError(fmt::format("{} is not a valid safetensors file: {}", source, cause.what()));
  };
  try {
    return parse(content);
  } catch (const SortedJson::exception& error) {
    throw invalid(error);
  } catch (const OutOfMemoryError&) {
    throw;
  } catch (const Error& error) {
    throw invalid(error);
  }
}

}  // namespace tutti

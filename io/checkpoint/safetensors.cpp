#include "io/checkpoint/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include <fnmatch.h>
#include "core/base/error.h"
#include "io/data/dataset/setting_json.h"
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

Safetensors parse(const TensorFile& source) {
  const File& file = source.file();
  const auto size = static_cast<uint64_t>(file.size());
  uint64_t header_bytes = 0;
  if (size < sizeof header_bytes) throw Error("it is cut short");
  file.read_at(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > kMaxHeaderBytes) throw Error("its header would be over 100 MB");
  const uint64_t start = sizeof header_bytes + header_bytes;
  if (start > size) throw Error("it is cut short");

  const std::string text = file.read_at(sizeof header_bytes, static_cast<int64_t>(header_bytes));
  const SortedJson header =
      SortedJson::parse(text, [](int depth, SortedJson::parse_event_t, SortedJson&) {
        if (depth > kMaxHeaderDepth) throw Error("its header nests too deeply");
        return true;
      });
  if (!header.is_object()) throw Error("its header is not a JSON object");

  Safetensors content;
  std::vector<Entry> entries;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadata) {
      entries.push_back(parse_entry(item.key(), item.value()));
    } else if (!item.value().is_null()) {
      item.value().get_to(content.metadata);
    }
  }
  std::ranges::sort(entries, {}, &Entry::range);
  uint64_t position = 0;
  for (const auto& [name, type, range] : entries) {
    if (range != std::pair<uint64_t, uint64_t>(position, position + type.bytes()))
      throw Error(fmt::format("the bytes of '{}' do not fit its type or its neighbours'", name));
    if (range.second > size - start) throw Error("it is cut short");
    content.tensors[name] = source.tensor_at(static_cast<int64_t>(start + position), type);
    position = range.second;
  }
  if (position != size - start) throw Error("it goes on after its last tensor");
  return content;
}

}  // namespace

Safetensors open_safetensors(const TensorFile& file) {
  const auto invalid = [&](const std::exception& cause) {
    return InputError(fmt::format("{} is not a valid safetensors file: {}",
                                  shown(file.file().path()), cause.what()));
  };
  try {
    return parse(file);
  } catch (const SortedJson::exception& error) {
    throw invalid(error);
  } catch (const IoError&) {
    throw;
  } catch (const Error& error) {
    throw invalid(error);
  }
}

void write_safetensors(const Safetensors& content, const Sink& sink) {
  std::vector<std::pair<std::string, LazyTensor>> ordered(content.tensors.begin(),
                                                          content.tensors.end());
  // With the widest elements first, every tensor is aligned for a reader that maps the file.
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& entry) { return size_of(entry.second.dtype()); });
  SortedJson header = SortedJson::object();
  if (!content.metadata.empty()) header[kMetadata] = content.metadata;
  uint64_t position = 0;
  for (const auto& [name, tensor] : ordered) {
    if (name == kMetadata) throw Error(fmt::format("no tensor can be saved as '{}'", name));
    const size_t bytes = tensor.type().bytes();
    header[name] = {{"dtype", kTypeNames[static_cast<size_t>(tensor.dtype())]},
                    {"shape", tensor.shape()},
                    {"data_offsets", {position, position + bytes}}};
    position += bytes;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  sink(std::string(length.data(), length.size()) + text);
  for (const auto& [name, tensor] : ordered) write_elements(tensor, sink);
}

void replace_safetensors(const std::filesystem::path& path, const LazyTensors& tensors,
                         const std::map<std::string, std::string>& metadata) {
  write_file_atomically(path,
                        [&](const Sink& sink) { write_safetensors({tensors, metadata}, sink); });
}

std::map<std::string, std::string> read_safetensors_metadata(const std::filesystem::path& path) {
  if (!has_extension(path, ".json")) return open_safetensors(TensorFile(path)).metadata;
  const Setting index = parse_setting(read_file(path), path.string());
  std::map<std::string, std::string> metadata;
  if (const Setting* stored = index.find("metadata")) {
    for (const std::string& key : stored->keys()) {
      if ((*stored)[key].kind() == Setting::Kind::scalar) metadata[key] = (*stored)[key].text();
    }
  }
  return metadata;
}

LazyTensors open_sharded_safetensors(const std::filesystem::path& index) {
  const Setting whole = parse_setting(read_file(index), index.string());
  const Setting* places = whole.kind() == Setting::Kind::map ? whole.find("weight_map") : nullptr;
  if (places == nullptr || places->kind() != Setting::Kind::map)
    throw InputError(index.string() + " is no index of safetensors files: it has no 'weight_map'");
  std::map<std::string, LazyTensors> shards;
  LazyTensors tensors;
  for (size_t i = 0; i < places->keys().size(); ++i) {
    const std::string& name = places->keys()[i];
    const std::string& file = places->items()[i].text();
    if (!shards.contains(file))
      shards[file] = open_safetensors(TensorFile(index.parent_path() / file)).tensors;
    if (!shards[file].contains(name))
      throw InputError(fmt::format("{} lacks '{}', which its index places there", file, name));
    tensors[name] = shards[file][name];
  }
  return tensors;
}

void replace_sharded_safetensors(const std::filesystem::path& index, const LazyTensors& tensors,
                                 int64_t most_bytes,
                                 const std::map<std::string, std::string>& metadata) {
  std::vector<LazyTensors> shards(1);
  int64_t filled = 0;
  int64_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    const auto bytes = static_cast<int64_t>(tensor.type().bytes());
    if (filled > 0 && filled + bytes > most_bytes) {
      shards.emplace_back();
      filled = 0;
    }
    shards.back()[name] = tensor;
    filled += bytes;
    total += bytes;
  }
  const std::string stem = index.stem().stem().stem().string();
  if (const auto whole = index.parent_path() / (stem + ".safetensors"); exists(whole)) {
    throw InputError(
        fmt::format("{} exists, and would be loaded in place of the shards; remove it, or name it "
                    "as the output",
                    whole.string()));
  }
  // An earlier index would pass a mixture of old and new files for a model. An empty one keeps its
  // permissions.
  std::error_code absent;
  if (exists(index, absent)) write_file_atomically(index, "");
  SortedJson record{{"metadata", {{"total_size", total}}}};
  for (const auto& [key, value] : metadata) record["metadata"][key] = value;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file =
        fmt::format("{}-{:05}-of-{:05}.safetensors", stem, i + 1, shards.size());
    replace_safetensors(index.parent_path() / file, shards[i]);
    for (const auto& [name, tensor] : shards[i]) record["weight_map"][name] = file;
  }
  write_file_atomically(index, record.dump(2) + "\n");
  // Shards of an earlier export have another count in their names.
  const std::string ending = fmt::format("-of-{:05}.safetensors", shards.size());
  for (const std::filesystem::path& file :
       std::filesystem::directory_iterator(absolute(index).parent_path())) {
    const std::string name = file.filename();
    if (name.starts_with(stem) && !name.ends_with(ending) &&
        fnmatch("-[0-9][0-9][0-9][0-9][0-9]-of-[0-9]*.safetensors", name.c_str() + stem.size(),
                0) == 0) {
      remove(file);
    }
  }
}

}  // namespace tutti

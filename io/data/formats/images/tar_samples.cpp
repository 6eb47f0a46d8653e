#include "io/data/formats/images/tar_samples.h"

#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <map>

#include "io/data/formats/images/image_dataset.h"
#include "io/data/sources/archive_reader.h"

namespace tutti {
namespace {

size_t first_dot(const std::string& name) { return name.find('.', name.rfind('/') + 1); }

/// A name without an extension, or nothing if it has another.
std::optional<std::string> without(const std::string& name, const std::string& extension) {
  if (name.size() <= extension.size() + 1) return std::nullopt;
  const size_t dot = name.size() - extension.size() - 1;
  if (name[dot] != '.' || ::strcasecmp(&name[dot + 1], extension.c_str()) != 0) return std::nullopt;
  return name.substr(0, dot);
}

std::optional<std::string> key_of_image(const std::string& name, const Setting& extension) {
  if (!extension.is_null()) return without(name, extension.text());
  if (!has_image_extension(name)) return std::nullopt;
  return name.substr(0, name.rfind('.'));
}

/// Without its two blocks of zeros, an archive that is cut between members would pass for whole.
void require_end_marker(const StreamedFiles& shards, size_t shard, int64_t end_of_members) {
  constexpr int64_t kBlockBytes = 512;
  const int64_t marker = shards.size(shard) - (2 * kBlockBytes);
  if (marker < round_up(end_of_members, kBlockBytes) ||
      shards.read(shards.start(shard) + marker, 2 * kBlockBytes).find_first_not_of('\0') !=
          std::string::npos) {
    throw InputError(
        "it has no end marker, so it is cut short or was never closed; copy or write it again");
  }
}

/// Removes those such as `a.depth.png`, which only accompany `a.png`. A key with dots of its own,
/// such as `12.30.05`, stays.
void remove_companions(std::vector<TarSample>& samples, const std::map<std::string, size_t>& keys,
                       int version, const std::string& shard, Remarks& remarks) {
  std::erase_if(samples, [&](const TarSample& sample) {
    const std::string& key = sample.key;
    if (first_dot(key) == std::string::npos) return false;
    bool accompanies = version == 1;
    for (size_t dot = first_dot(key); dot != std::string::npos; dot = key.find('.', dot + 1))
      accompanies =
          accompanies || (!(sample.image && sample.label) && keys.contains(key.substr(0, dot)));
    if (accompanies)
      tally(remarks, "further images and labels of samples passed over",
            fmt::format("{}, {}", shard, key));
    return accompanies;
  });
}

}  // namespace

std::vector<TarSample> tar_samples(const StreamedFiles& shards, size_t shard,
                                   const Setting& settings, int version, Remarks& remarks) {
  using Extent = ArchiveReader::Extent;
  ArchiveReader reader = ArchiveReader::tar(shards.plain_path(shard),
                                            version == 1 ? Extent::first : Extent::concatenated);
  std::vector<TarSample> samples;
  std::map<std::string, size_t> keys;
  std::map<std::string, TarSample::Part> contents;
  std::vector<std::string> others;
  int64_t end = 0;
  while (const std::optional<ArchiveReader::Member> member = reader.next()) {
    const std::string& name = member->name;
    if (member->size > shards.size(shard) - member->offset)
      throw InputError(fmt::format("it is cut short within {}; copy it again", name));
    end = member->offset + member->size;
    const bool is_link = member->is_symbolic_link || !member->hard_link.empty();
    if (!is_link) contents[name] = {shards.start(shard) + member->offset, member->size};
    if (std::ranges::any_of(std::filesystem::path(name), is_hidden) || (is_link && version == 1))
      continue;
    const std::optional<std::string> of_label = without(name, settings["target"].text());
    const std::optional<std::string> key =
        of_label ? of_label : key_of_image(name, settings["input"]);
    if (!key) {
      others.push_back(name);
      continue;
    }
    const auto content = contents.find(is_link ? member->hard_link : name);
    if (content == contents.end())
      throw InputError(
          fmt::format("{} is only a link; pack it again with tar --dereference", name));
    const auto [found, is_new] = keys.try_emplace(*key, samples.size());
    if (is_new) samples.push_back({*key});
    std::optional<TarSample::Part>& part =
        of_label ? samples[found->second].label : samples[found->second].image;
    if (part) {
      throw InputError(fmt::format("{} is its sample's second {}", name,
                                   of_label ? "label" : "image; set 'input' to choose one"));
    }
    part = content->second;
  }
  if (version > 1) require_end_marker(shards, shard, end);
  remove_companions(samples, keys, version, shards.path(shard), remarks);
  for (const std::string& name : others) {
    if (!keys.contains(name.substr(0, first_dot(name))) &&
        !keys.contains(name.substr(0, name.rfind('.'))))
      tally(remarks, "files passed over as part of no sample",
            fmt::format("{}, {}", shards.path(shard).string(), name));
  }
  return samples;
}

}  // namespace tutti

#include "io/checkpoint/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include "io/checkpoint/manifest.pb.h"
#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kFormatVersion = 2;
constexpr std::string_view kManifest = "manifest.pb";

[[noreturn]] void throw_damaged(const fs::path& file, std::string_view problem) {
  throw DamagedCheckpoint(fmt::format("{} {}", shown(file), problem));
}

/// Only a file that is known to be absent counts as damage. One that cannot be read today, for want
/// of permission or of a file server, may be valid.
bool is_missing(const fs::path& file) {
  std::error_code error;
  return fs::status(file, error).type() == fs::file_type::not_found;
}

SharedBytes map_part(const fs::path& file) {
  if (is_missing(file)) throw_damaged(file, "is missing");
  return map_file(file);
}

fs::path group_file(const fs::path& path, const std::string& group) {
  const auto is_allowed = [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '-'; };
  if (group.empty() || !std::ranges::all_of(group, is_allowed)) {
    throw Error(fmt::format("{}: '{}' cannot name a group of tensors", path.string(), group));
  }
  return path / (group + ".safetensors");
}

uint64_t seal_of(const proto::SealedManifest& sealed) {
  const auto version = std::bit_cast<std::array<char, 4>>(sealed.format_version());
  return checksum(
      std::to_array<std::string_view>({{version.data(), version.size()}, sealed.manifest()}));
}

/// Nothing if the file is damaged.
std::optional<proto::Manifest> unseal(const fs::path& file) {
  proto::SealedManifest sealed;
  if (!sealed.ParseFromString(std::string(map_part(file).view())) ||
      sealed.checksum() != seal_of(sealed)) {
    return std::nullopt;
  }
  if (sealed.format_version() > kFormatVersion) {
    throw InputError(
        fmt::format("{} has checkpoint format {}, and this tutti reads up to {}; use the newer "
                    "tutti that wrote it, or choose another 'output'",
                    shown(file.parent_path()), sealed.format_version(), kFormatVersion));
  }
  proto::Manifest manifest;
  if (!manifest.ParseFromString(sealed.manifest())) return std::nullopt;
  return manifest;
}

DType dtype_named(std::string_view name, const fs::path& file) {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  throw InputError(fmt::format("{} has a field of the unknown type {}", file.string(), name));
}

NamedTensors read_group(const fs::path& path, const proto::Manifest::Group& group) {
  const fs::path file = group_file(path, group.name());
  const SharedBytes content = map_part(file);
  if (content.size != group.size()) {
    throw_damaged(file, fmt::format("has {} bytes instead of {}", content.size, group.size()));
  }
  if (checksum(content.view()) != group.checksum()) throw_damaged(file, "fails its checksum");
  return parse_safetensors(content.view(), shown(file));
}

RunState state_of(const proto::Manifest& manifest) {
  if (manifest.counters().empty()) return parse_run_state(manifest.state());
  std::map<std::string, double> counters;
  for (const auto& entry : manifest.counters()) counters[entry.name()] = entry.value();
  return run_state_of_format_1(counters);
}

proto::Manifest manifest_without_groups(const Checkpoint& checkpoint) {
  proto::Manifest manifest;
  manifest.set_step(checkpoint.step);
  manifest.set_samples(checkpoint.samples);
  manifest.set_world_size(checkpoint.world_size);
  manifest.set_config(checkpoint.config);
  manifest.set_preparation(to_json(checkpoint.preparation));
  for (const auto& [key, value] : checkpoint.settings) {
    auto& setting = *manifest.add_settings();
    setting.set_key(key);
    setting.set_value(value);
  }
  for (const Field& field : checkpoint.fields) {
    if (field.role == Field::Role::mixture) continue;
    auto& entry = *manifest.add_fields();
    entry.set_name(field.name);
    entry.set_dtype(std::string(name_of(field.type.dtype)));
    entry.mutable_shape()->Add(field.type.shape.begin(), field.type.shape.end());
    entry.set_is_target(field.role == Field::Role::target);
    for (const std::string& name : field.class_names) entry.add_class_names(name);
    entry.set_classes(field.classes.value_or(0));
    entry.set_is_padded(field.is_padded);
    if (field.padding) entry.add_padding(*field.padding);
  }
  manifest.set_state(serialize(checkpoint.state));
  return manifest;
}

}  // namespace

void write_checkpoint_files(const fs::path& path, const Checkpoint& checkpoint) {
  proto::Manifest manifest = manifest_without_groups(checkpoint);
  for (const auto& [name, tensors] : checkpoint.groups) {
    const fs::path file = group_file(path, name);
    auto& group = *manifest.add_groups();
    group.set_name(name);
    group.set_checksum(write_safetensors(file, tensors));
    group.set_size(fs::file_size(file));
  }
  proto::SealedManifest sealed;
  sealed.set_format_version(kFormatVersion);
  sealed.set_manifest(manifest.SerializeAsString());
  sealed.set_checksum(seal_of(sealed));
  write_file(path / kManifest, std::to_array<std::string_view>({sealed.SerializeAsString()}));
  sync_folder(path);
}

void check_not_newer(const fs::path& path) {
  if (!is_missing(path / kManifest)) unseal(path / kManifest);
}

bool has_manifest(const fs::path& path) { return !is_missing(path / kManifest); }

Checkpoint load_checkpoint(const fs::path& path) {
  const fs::path file = path / kManifest;
  const std::optional<proto::Manifest> manifest = unseal(file);
  if (!manifest) throw_damaged(file, "fails its checksum");

  Checkpoint checkpoint = {.step = manifest->step(),
                           .samples = manifest->samples(),
                           .world_size = manifest->world_size(),
                           .config = manifest->config(),
                           .preparation = parse_preparation(manifest->preparation(), shown(file))};
  for (const auto& entry : manifest->settings()) checkpoint.settings[entry.key()] = entry.value();
  checkpoint.state = state_of(*manifest);
  for (const auto& entry : manifest->fields()) {
    checkpoint.fields.push_back(
        {.name = entry.name(),
         .role = entry.is_target() ? Field::Role::target : Field::Role::input,
         .type = {dtype_named(entry.dtype(), file),
                  Shape(entry.shape().begin(), entry.shape().end())},
         .classes = entry.classes() > 0 ? std::optional(entry.classes()) : std::nullopt,
         .class_names = {entry.class_names().begin(), entry.class_names().end()},
         .is_padded = entry.is_padded(),
         .padding = entry.padding().empty() ? std::nullopt : std::optional(entry.padding(0))});
  }
  for (const auto& group : manifest->groups()) {
    checkpoint.groups[group.name()] = read_group(path, group);
  }
  return checkpoint;
}

}  // namespace tutti

#include "io/checkpoint/format.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>

#include <fcntl.h>
#include <sys/resource.h>
#include "io/checkpoint/manifest.pb.h"
#include "io/checkpoint/slices.h"
#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kFormatVersion = 3;
constexpr std::string_view kManifest = "manifest.pb";

[[noreturn]] void throw_damaged(const fs::path& file, std::string_view problem) {
  throw DamagedCheckpoint(fmt::format("{} {}", shown(file), problem));
}

/// Only a file that is known to be absent counts as damage. One that cannot be read today, for want
/// of permission or of a file server, may be valid.
bool is_absent(const fs::path& file) {
  std::error_code error;
  return fs::status(file, error).type() == fs::file_type::not_found;
}

SharedBytes map_part(const fs::path& file) {
  if (is_absent(file)) throw_damaged(file, "is missing");
  return map_file(file);
}

uint64_t seal_of(const proto::SealedManifest& sealed) {
  const auto version = std::bit_cast<std::array<char, 4>>(sealed.format_version());
  return checksum(
      std::to_array<std::string_view>({{version.data(), version.size()}, sealed.manifest()}));
}

/// Nothing if the file is damaged.
std::optional<proto::Manifest> unseal(const fs::path& file, uint32_t* version = nullptr) {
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
  if (version != nullptr) *version = sealed.format_version();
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

/// Each rank has a few files, and all stay open, so that pruning cannot take them from a reader.
void allow_open_files() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

TensorFile open_part(const fs::path& folder, const CheckpointFile& listed) {
  const fs::path path = listed.path_in(folder);
  if (is_absent(path)) throw_damaged(path, "is missing");
  TensorFile file(path);
  if (const auto size = static_cast<uint64_t>(file.file().size()); size != listed.size)
    throw_damaged(path, fmt::format("has {} bytes instead of {}", size, listed.size));
  return file;
}

/// Up to format 2, the ranks' own copies of a tensor were one stack.
LazyTensors unstacked(const LazyTensors& stacks) {
  LazyTensors copies;
  for (const auto& [name, stack] : stacks) {
    const Shape shape(stack.shape().begin() + 1, stack.shape().end());
    for (int rank = 0; rank < stack.shape()[0] && name != kSeats; ++rank)
      copies[name_of_copy(name, rank)] = stack.part(rank * element_count(shape), shape);
  }
  if (stacks.contains(kSeats)) copies[kSeats] = stacks.at(kSeats);
  return copies;
}

RunState state_of(const proto::Manifest& manifest) {
  if (manifest.counters().empty()) return parse_run_state(manifest.state());
  std::map<std::string, double> counters;
  for (const auto& entry : manifest.counters()) counters[entry.name()] = entry.value();
  return run_state_of_format_1(counters);
}

proto::Manifest manifest_of(const Checkpoint& checkpoint) {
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
  for (const CheckpointFile& file : checkpoint.files) {
    auto& entry = *manifest.add_files();
    entry.set_name(file.name);
    entry.set_size(file.size);
    entry.set_checksum(file.checksum);
  }
  return manifest;
}

}  // namespace

fs::path CheckpointFile::path_in(const fs::path& folder) const {
  const auto is_allowed = [](unsigned char c) {
    return std::isalnum(c) || c == '_' || c == '-' || c == '.';
  };
  if (name.empty() || !std::ranges::all_of(name, is_allowed))
    throw Error(fmt::format("{}: '{}' cannot name a group of tensors", shown(folder), name));
  return folder / (name + ".safetensors");
}

LazyTensors Checkpoint::model(const std::string& group) const {
  LazyTensors tensors;
  for (const std::string& name : {group, std::string("frozen")}) {
    if (groups.contains(name)) tensors.insert(groups.at(name).begin(), groups.at(name).end());
  }
  return tensors;
}

CheckpointFile write_checkpoint_file(const File& file, std::string name, const Content& content) {
  Checksum sum;
  uint64_t size = 0;
  content([&](std::string_view bytes) {
    file.write(bytes);
    sum.add(bytes);
    size += bytes.size();
  });
  return {std::move(name), size, sum.value()};
}

void share_checkpoint_file(const CheckpointFile& file, const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::create_hard_link(file.path_in(from), file.path_in(to), error);
  if (!error) return;
  if (!fs::copy_file(file.path_in(from), file.path_in(to), error))
    throw_io_error("copy", file.path_in(from), error);
  File(file.path_in(to), O_RDONLY).sync();
}

void verify_files(const fs::path& folder, const CheckpointFiles& files) {
  for (const CheckpointFile& listed : files) {
    Checksum sum;
    write_elements(
        open_part(folder, listed).tensor_at(0, {DType::uint8, {static_cast<int64_t>(listed.size)}}),
        [&](std::string_view bytes) { sum.add(bytes); });
    if (sum.value() != listed.checksum) throw_damaged(listed.path_in(folder), "fails its checksum");
  }
}

void write_manifest(const fs::path& path, const Checkpoint& checkpoint) {
  proto::SealedManifest sealed;
  sealed.set_format_version(kFormatVersion);
  sealed.set_manifest(manifest_of(checkpoint).SerializeAsString());
  sealed.set_checksum(seal_of(sealed));
  write_file(path / kManifest, std::to_array<std::string_view>({sealed.SerializeAsString()}));
  sync_folder(path);
}

void check_not_newer(const fs::path& path) {
  if (!is_absent(path / kManifest)) unseal(path / kManifest);
}

bool has_manifest(const fs::path& path) { return !is_absent(path / kManifest); }

Checkpoint open_checkpoint(const fs::path& path, const Verifier& verify, bool opens_best) {
  const fs::path file = path / kManifest;
  uint32_t version = 0;
  const std::optional<proto::Manifest> manifest = unseal(file, &version);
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
  for (const auto& entry : manifest->files())
    checkpoint.files.push_back({entry.name(), entry.size(), entry.checksum()});
  std::erase_if(checkpoint.files,
                [&](const CheckpointFile& own) { return !opens_best && own.group() == "best"; });
  checkpoint.path = path;

  constexpr size_t kManyFiles = 256;
  if (checkpoint.files.size() > kManyFiles) allow_open_files();
  std::vector<TensorFile> opened;
  for (const CheckpointFile& listed : checkpoint.files) opened.push_back(open_part(path, listed));
  verify(path, checkpoint.files);
  std::map<std::string, TensorSlices> slices;
  for (size_t i = 0; i < opened.size(); ++i) {
    std::ranges::move(slices_in(open_safetensors(opened[i])),
                      std::back_inserter(slices[checkpoint.files[i].group()]));
  }
  for (auto& [group, own] : slices) checkpoint.groups[group] = joined(std::move(own));
  if (version < 3 && slices.contains("ranks"))
    checkpoint.groups["ranks"] = unstacked(checkpoint.groups["ranks"]);
  return checkpoint;
}

}  // namespace tutti

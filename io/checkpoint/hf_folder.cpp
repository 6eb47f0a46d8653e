#include "io/checkpoint/hf_folder.h"

#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>

#include "core/base/cache_folder.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"

namespace tutti {
namespace {

constexpr std::string_view kRepositoryPrefix = "models--";

std::filesystem::path hub_cache() {
  if (auto hub = folder_in_environment("HF_HUB_CACHE"); !hub.empty()) return hub;
  const std::filesystem::path home = folder_in_environment("HF_HOME");
  return (home.empty() ? cache_folder("huggingface") : home) / "hub";
}

/// The only entry of a folder whose name ends so.
std::optional<std::filesystem::path> only_entry(const std::filesystem::path& folder,
                                                const std::string& ending) {
  std::vector<std::filesystem::path> found;
  std::error_code absent;
  for (const std::filesystem::path& entry : std::filesystem::directory_iterator(folder, absent)) {
    if (entry.string().ends_with(ending)) found.push_back(entry);
  }
  return found.size() == 1 ? std::optional(found[0]) : std::nullopt;
}

}  // namespace

std::optional<std::filesystem::path> find_in_hub_cache(const std::string& repository) {
  const std::string name = boost::algorithm::replace_all_copy(repository, "/", "--");
  std::filesystem::path folder = hub_cache() / fmt::format("{}{}", kRepositoryPrefix, name);
  std::error_code absent;
  if (!exists(folder, absent)) folder = only_entry(hub_cache(), "--" + name).value_or(folder);
  if (!exists(folder / "refs/main", absent)) return only_entry(folder / "snapshots", "");
  return folder / "snapshots" / trimmed(read_file(folder / "refs/main"));
}

std::string hub_name_of(const std::filesystem::path& folder) {
  const std::string name = folder.parent_path().parent_path().filename();
  if (folder.parent_path().filename() != "snapshots" || !name.starts_with(kRepositoryPrefix))
    return folder;
  return boost::algorithm::replace_all_copy(name.substr(kRepositoryPrefix.size()), "--", "/");
}

Setting read_json_settings(const std::filesystem::path& file) {
  constexpr size_t kMaxBytes = size_t{16} << 20;
  try {
    return parse_setting(read_file(file, kMaxBytes), file.string());
  } catch (const IoError& unreadable) {
    throw InputError(unreadable.what());
  }
}

bool has_safetensors(const std::filesystem::path& folder) {
  return exists(folder / "model.safetensors") || exists(folder / "model.safetensors.index.json");
}

LazyTensors open_hf_weights(const std::filesystem::path& path) {
  if (is_directory(path)) {
    const std::filesystem::path index = path / "model.safetensors.index.json";
    const std::filesystem::path whole = path / "model.safetensors";
    return open_hf_weights(exists(index) && !exists(whole) ? index : whole);
  }
  return has_extension(path, ".json") ? open_sharded_safetensors(path)
                                      : open_safetensors(TensorFile(path)).tensors;
}

void replace_folder(const std::filesystem::path& folder,
                    const std::function<void(const std::filesystem::path&)>& write) {
  const auto beside = [&](const char* state) {
    return folder.parent_path() / fmt::format(".{}.{}", folder.filename().string(), state);
  };
  const std::filesystem::path fresh = beside("partial");
  const std::filesystem::path old = beside("replaced");
  std::error_code error;
  for (const std::filesystem::path& litter : {fresh, old}) remove_all(litter, error);
  if (create_directory(fresh, error); error) throw_io_error("write", folder, error);
  try {
    keep_permissions(folder, fresh);  // Nobody else gets in while it is written.
    write(fresh);
    keep_permissions(folder, fresh);
  } catch (...) {
    remove_all(fresh, error);
    throw;
  }
  if (exists(folder)) rename(folder, old, error);
  if (!error) rename(fresh, folder, error);
  if (error) throw_io_error("write", folder, error);
  sync_folder(absolute(folder).parent_path());
  remove_all(old, error);
}

}  // namespace tutti

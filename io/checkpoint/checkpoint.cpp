#include "io/checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "io/checkpoint/format.h"
#include "io/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
/// A checkpoint has this name while it is written or deleted, so it is never seen in part.
constexpr std::string_view kScratch = ".partial";
/// A folder cannot be renamed over another. The old one steps aside under this suffix, and stays
/// a checkpoint in case the process dies before the new one has moved in.
constexpr std::string_view kReplaced = ".replaced";

struct Listed {
  int64_t step;
  bool is_replaced;
  fs::path path;
};

std::string name_for(int64_t step) { return fmt::format("{}{:06}", kPrefix, step); }

/// Newest first. Other names, such as a user's "step-000500-best", are left alone.
std::vector<Listed> list_checkpoints(const fs::path& folder) {
  std::vector<Listed> listed;
  std::error_code error;
  for (const fs::path& path : fs::directory_iterator(folder, error)) {
    const bool is_replaced = path.extension() == kReplaced;
    const std::string name = is_replaced ? path.stem() : path.filename();
    if (!name.starts_with(kPrefix)) continue;
    int64_t step = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
    if (name == name_for(step)) listed.push_back({step, is_replaced, path});
  }
  if (error && error != std::errc::no_such_file_or_directory &&
      error != std::errc::not_a_directory) {
    throw_io_error("list", folder, error);
  }
  std::ranges::sort(listed, std::greater(),
                    [](const Listed& entry) { return std::pair(entry.step, !entry.is_replaced); });
  return listed;
}

void discard(const fs::path& path) {
  const fs::path scratch = path.parent_path() / kScratch;
  fs::rename(path, scratch);
  fs::remove_all(scratch);
}

void publish(const fs::path& path, const Checkpoint& checkpoint) {
  const fs::path folder = path.parent_path();
  const fs::path scratch = folder / kScratch;
  if (fs::create_directories(folder)) sync_folder(folder / "..");
  fs::remove_all(scratch);
  fs::create_directory(scratch);
  write_checkpoint_files(scratch, checkpoint);
  if (fs::exists(path)) {
    const fs::path aside = fs::path(path) += kReplaced;
    fs::remove_all(aside);
    fs::rename(path, aside);
  }
  fs::rename(scratch, path);
  sync_folder(folder);
}

/// Checkpoints after `step` are damaged ones that the run went back from. They must not count as
/// kept, and they go when the run has passed them.
void prune(const fs::path& folder, int64_t step, int64_t keep) {
  int64_t kept = 1;
  for (const Listed& entry : list_checkpoints(folder)) {
    if (entry.is_replaced || (entry.step < step && ++kept > keep)) discard(entry.path);
  }
}

}  // namespace

fs::path save_checkpoint(const fs::path& folder, const Checkpoint& checkpoint, int64_t keep) {
  for (const Listed& entry : list_checkpoints(folder)) check_not_newer(entry.path);
  fs::path path = folder / name_for(checkpoint.step);
  try {
    publish(path, checkpoint);
    prune(folder, checkpoint.step, keep);
  } catch (const std::runtime_error& error) {
    std::error_code ignored;
    fs::remove_all(folder / kScratch, ignored);
    throw IoError(
        fmt::format("saving the checkpoint of step {} failed: {}. Earlier ones are intact",
                    checkpoint.step, error.what()));
  }
  return path;
}

std::optional<int64_t> newest_checkpoint_step(const fs::path& folder) {
  const std::vector<Listed> listed = list_checkpoints(folder);
  return listed.empty() ? std::nullopt : std::optional(listed.front().step);
}

CheckpointSearch newest_sound_checkpoint(const fs::path& folder) {
  CheckpointSearch search;
  for (const Listed& entry : list_checkpoints(folder)) {
    try {
      search.checkpoint = load_checkpoint(entry.path);
      search.path = entry.path;
      break;
    } catch (const DamagedCheckpoint& damage) {
      search.skipped.push_back({.path = entry.path, .reason = damage.what()});
    }
  }
  return search;
}

}  // namespace tutti

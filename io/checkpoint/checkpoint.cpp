#include "io/checkpoint/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <utility>

#include "io/checkpoint/format.h"
#include "io/files/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "step-";
/// A checkpoint has these names while it is written and deleted, so it is never seen in part.
constexpr std::string_view kScratch = ".partial";
constexpr std::string_view kDiscarded = ".deleted-";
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

std::string unique_name(std::string_view prefix) {
  return fmt::format("{}{}", prefix, std::chrono::system_clock::now().time_since_epoch().count());
}

// What cannot be deleted, such as a file that is open elsewhere on NFS, costs only space, and the
// next start tries again.
void discard(const fs::path& path) {
  const fs::path discarded = path.parent_path() / unique_name(kDiscarded);
  std::error_code error;
  fs::rename(path, discarded, error);
  if (error) return;
  for (const fs::path& file : fs::directory_iterator(discarded, error)) fs::remove_all(file, error);
  fs::remove(discarded, error);
}

/// A name for a checkpoint that is set aside, which no other has.
fs::path path_aside(const fs::path& folder, int64_t step, std::string_view label) {
  const fs::path first = folder / fmt::format("{}-{}", name_for(step), label);
  fs::path path = first;
  for (int copy = 2; fs::exists(path); ++copy) path = fmt::format("{}-{}", first.string(), copy);
  return path;
}

}  // namespace

CheckpointWriter::CheckpointWriter(fs::path folder, int64_t keep)
    : folder_(std::move(folder)), keep_(keep) {
  for (const Listed& entry : list_checkpoints(folder_)) {
    check_not_newer(entry.path);
    if (entry.is_replaced) {
      litter_.push_back(entry.path);
    } else {
      steps_.insert(entry.step);
    }
  }
  std::error_code absent;
  for (const fs::path& path : fs::directory_iterator(folder_, absent)) {
    if (path.filename().native().starts_with(kDiscarded)) litter_.push_back(path);
    if (path.filename().native().starts_with(kScratch)) unfinished_.push_back(path);
  }
}

std::shared_ptr<const fs::path> CheckpointWriter::make_scratch() {
  for (const fs::path& path : std::exchange(unfinished_, {})) discard(path);
  const auto scratch = adopt_scratch(unique_name(fmt::format("{}-", kScratch)));
  std::error_code error;
  if (fs::create_directory(folder_, error)) sync_folder(folder_ / "..");
  if (!error) fs::create_directory(*scratch, error);
  if (error) throw_io_error("write", *scratch, error);
  return scratch;
}

std::shared_ptr<const fs::path> CheckpointWriter::adopt_scratch(const std::string& name) {
  std::erase(unfinished_, folder_ / name);
  return {new fs::path(folder_ / name), [](const fs::path* path) {
            discard(*path);
            delete path;
          }};
}

fs::path CheckpointWriter::path_for(int64_t step) const { return folder_ / name_for(step); }

void CheckpointWriter::commit(const fs::path& scratch, const Checkpoint& checkpoint,
                              int64_t healthy_step) {
  publish(scratch, path_for(checkpoint.step), checkpoint);
  steps_.insert(checkpoint.step);
  prune(checkpoint.step, healthy_step);
}

fs::path CheckpointWriter::commit_aside(const fs::path& scratch, const Checkpoint& checkpoint,
                                        std::string_view label) {
  fs::path path = path_aside(folder_, checkpoint.step, label);
  publish(scratch, path, checkpoint);
  return path;
}

// The oldest goes first, so a death in between leaves the newest to say what has happened.
void CheckpointWriter::set_aside_after(int64_t step, std::string_view label) {
  for (auto later = steps_.upper_bound(step); later != steps_.end(); later = steps_.erase(later)) {
    const fs::path path = folder_ / name_for(*later);
    std::error_code error;
    fs::rename(path, path_aside(folder_, *later, label), error);
    if (error) throw_io_error("rename", path, error);
  }
}

void CheckpointWriter::publish(const fs::path& scratch, const fs::path& path,
                               const Checkpoint& checkpoint) {
  write_manifest(scratch, checkpoint);
  std::error_code error;
  if (fs::exists(path, error)) {
    const fs::path aside = litter_.emplace_back(fs::path(path) += kReplaced);
    discard(aside);
    fs::rename(path, aside, error);
  }
  if (!error) fs::rename(scratch, path, error);
  if (error) throw_io_error("write", path, error);
  sync_folder(folder_);
}

// Checkpoints after `step` are damaged ones that the run went back from. They must not count as
// kept, and they go when the run has passed them.
void CheckpointWriter::prune(int64_t step, int64_t healthy_step) {
  for (const fs::path& path : std::exchange(litter_, {})) discard(path);
  const auto unproven = steps_.upper_bound(healthy_step);
  const int64_t spared = unproven == steps_.begin() ? -1 : *std::prev(unproven);
  int64_t surplus =
      std::ssize(steps_) - std::distance(steps_.upper_bound(step), steps_.end()) - keep_;
  for (auto oldest = steps_.begin(); surplus > 0; --surplus) {
    if (*oldest == spared) {
      ++oldest;
    } else {
      discard(folder_ / name_for(*oldest));
      oldest = steps_.erase(oldest);
    }
  }
}

std::optional<int64_t> newest_checkpoint_step(const fs::path& folder) {
  const std::vector<Listed> listed = list_checkpoints(folder);
  return listed.empty() ? std::nullopt : std::optional(listed.front().step);
}

CheckpointSearch newest_valid_checkpoint(const fs::path& folder, int64_t last_step,
                                         const Verifier& verify) {
  CheckpointSearch search;
  for (const Listed& entry : list_checkpoints(folder)) {
    if (entry.step > last_step) continue;
    try {
      search.checkpoint = open_checkpoint(entry.path, verify);
      break;
    } catch (const DamagedCheckpoint& damage) {
      search.skipped.push_back({.path = entry.path, .reason = damage.what()});
    }
  }
  for (auto damaged = search.skipped.begin(); !search.checkpoint && damaged != search.skipped.end();
       ++damaged) {
    try {
      search.checkpoint = open_checkpoint(damaged->path, verify, /*opens_best=*/false);
    } catch (const DamagedCheckpoint&) {
      continue;
    }
    search.checkpoint->damage_to_best = damaged->reason;
    search.skipped.erase(damaged, search.skipped.end());
    break;
  }
  return search;
}

}  // namespace tutti

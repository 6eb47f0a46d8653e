#pragma once

// Spreads the writing and the verifying of checkpoints over the ranks. Those that see rank 0's run
// folder use it themselves, and the others stream their files through rank 0.

#include <future>

#include <atomic>
#include "core/base/stopwatch.h"
#include "dist/communicator.h"
#include "io/checkpoint/checkpoint.h"

namespace tutti {

/// By the files' names.
using FileContents = std::map<std::string, Safetensors>;

/// All ranks make each call together, unless it says otherwise. Rank 0's paths are the ones that
/// count, and each is that of a folder among the run's checkpoints.
class RankFiles {
 public:
  /// `run` is where each rank would find the run folder, which rank 0 has claimed.
  RankFiles(Communicator& communicator, const std::filesystem::path& run);

  /// Calls `search` on rank 0, with a verifier that shares out its work.
  void with_verifier(const std::function<void(const Verifier&)>& search) const;
  /// Opens a checkpoint that is known to be valid, on the ranks that see it.
  std::optional<Checkpoint> open(const std::filesystem::path& path, bool opens_best = true) const;

  /// Writes each rank's files, and returns all of them. The operating system's cache is the
  /// snapshot: this does not wait for the disk, and takes no copy of the tensors.
  CheckpointFiles write(const std::filesystem::path& folder, const FileContents& own);
  /// Starts to wait in the background until all that was written is on the disk. Each rank then
  /// leaves a receipt in the folder, and once rank 0 has them all, it calls `commit` there.
  void flush(const std::filesystem::path& folder, std::function<void()> commit);
  /// Returns once that is done.
  void wait();
  /// Throws this rank's error of a flush that has failed. Each rank calls this on its own.
  void poll();
  /// Stops waiting for receipts, of ranks that may be lost. Each rank calls this on its own.
  void give_up() { deadline_ = Clock::now(); }

  ~RankFiles();
  RankFiles(const RankFiles&) = delete;
  RankFiles& operator=(const RankFiles&) = delete;

 private:
  std::filesystem::path own_view(const std::string& name) const;
  std::filesystem::path agreed(const std::filesystem::path& path) const;
  CheckpointFile create(const std::filesystem::path& folder, const std::string& name,
                        const Content& content);
  void await_receipts(const std::filesystem::path& folder, const std::vector<int>& writers) const;

  Communicator& communicator_;
  std::unique_ptr<File> run_;  ///< Null on a rank that does not see it.
  std::vector<int> seeing_;
  std::map<std::string, std::shared_ptr<File>> unflushed_;  ///< The latest of each name.
  std::atomic<Clock::time_point> deadline_ = Clock::time_point::max();
  std::future<void> flushing_;
};

}  // namespace tutti

#include "train/state/rank_files.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <random>
#include <sstream>
#include <thread>

#include "dist/agreement.h"
#include "dist/collectives.h"
#include "io/run/run_folder.h"
#include "train/state/relay.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

std::string listed(const CheckpointFiles& files) {
  std::string text;
  for (const auto& [name, size, checksum] : files)
    text += fmt::format("{} {} {}\n", name, size, checksum);
  return text;
}

CheckpointFiles parse_list(const std::string& text) {
  CheckpointFiles files;
  std::istringstream lines(text);
  for (CheckpointFile file; lines >> file.name >> file.size >> file.checksum;)
    files.push_back(file);
  return files;
}

fs::path receipt_of(const fs::path& folder, int rank) {
  return folder / fmt::format(".flushed-{}", rank);
}

}  // namespace

// A folder of the same name may be another host's own, so rank 0 marks its own for a moment.
RankFiles::RankFiles(Communicator& communicator, const fs::path& run)
    : communicator_(communicator) {
  const bool is_first = communicator.rank() == 0;
  const fs::path mark =
      run / broadcast(communicator, fmt::format(".{:x}.partial", std::random_device()()));
  together(communicator, [&] {
    if (is_first && communicator.size() > 1) std::ignore = File(mark, O_WRONLY | O_CREAT);
  });
  std::error_code error;
  together(communicator, [&] {
    if (is_first || exists(mark, error)) run_ = std::make_unique<File>(run, O_RDONLY | O_DIRECTORY);
  });
  if (is_first) remove(mark, error);
  const std::vector<std::string> views = all_gather(communicator, run_ ? "sees" : "");
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (!views[rank].empty()) seeing_.push_back(rank);
  }
}

// A job that is failing still finishes its last checkpoint, unless a rank's receipt fails to come.
RankFiles::~RankFiles() {
  deadline_ = std::min(deadline_.load(), Clock::now() + std::chrono::seconds(10));
}

fs::path RankFiles::own_view(const std::string& name) const {
  return run_ ? RunFolder(run_->lasting_path()).checkpoints() / name : fs::path();
}

fs::path RankFiles::agreed(const fs::path& path) const {
  return own_view(broadcast(communicator_, path.filename().string()));
}

void RankFiles::with_verifier(const std::function<void(const Verifier&)>& search) const {
  // A rank's report is empty, or a letter for the kind of fault and then its message.
  const auto verify_share = [this](const std::string& name, const std::string& list) {
    const CheckpointFiles files = parse_list(broadcast(communicator_, list));
    std::string report;
    try {
      for (size_t i = 0; i < files.size(); ++i) {
        if (seeing_[i % seeing_.size()] == communicator_.rank())
          verify_files(own_view(name), {files[i]});
      }
    } catch (const std::exception& fault) {
      report = (dynamic_cast<const DamagedCheckpoint*>(&fault) != nullptr ? "d" : "e") +
               std::string(fault.what());
    }
    return std::ranges::max(all_gather(communicator_, report));
  };
  std::exception_ptr failure;
  try {
    if (communicator_.rank() == 0) {
      search([&](const fs::path& folder, const CheckpointFiles& files) {
        const std::string fault =
            verify_share(broadcast(communicator_, folder.filename().string()), listed(files));
        if (fault.starts_with('d')) throw DamagedCheckpoint(fault.substr(1));
        if (!fault.empty()) throw IoError(fault.substr(1));
      });
    }
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  for (std::string name; !(name = broadcast(communicator_, "")).empty();) verify_share(name, "");
  together(communicator_, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

std::optional<Checkpoint> RankFiles::open(const fs::path& path, bool opens_best) const {
  const fs::path own = agreed(path);
  std::optional<Checkpoint> checkpoint;
  together(communicator_, [&] {
    if (run_) checkpoint = open_checkpoint(own, trust_files, opens_best);
  });
  return checkpoint;
}

// It stays open, since closing a file on NFS waits for the server.
CheckpointFile RankFiles::create(const fs::path& folder, const std::string& name,
                                 const Content& content) {
  const auto& file = unflushed_[name] =
      std::make_shared<File>(CheckpointFile{name}.path_in(folder), O_WRONLY | O_CREAT | O_EXCL);
  return write_checkpoint_file(*file, name, content);
}

CheckpointFiles RankFiles::write(const fs::path& folder, const FileContents& own) {
  const fs::path place = agreed(folder);
  const auto content_of = [&](const std::string& name) {
    return [&own, name](const Sink& sink) { write_safetensors(own.at(name), sink); };
  };
  CheckpointFiles files;
  together(communicator_, [&] {
    for (const auto& [name, tensors] : own)
      files.push_back(run_ ? create(place, name, content_of(name)) : CheckpointFile{name});
  });

  const std::vector<std::string> lists = all_gather(communicator_, listed(files));
  files.clear();
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    for (CheckpointFile file : parse_list(lists[rank])) {
      const auto relay = [&](const Sink& sink) {
        broadcast_stream(communicator_, rank, content_of(file.name), sink);
      };
      if (std::ranges::binary_search(seeing_, rank)) {
        files.push_back(std::move(file));
      } else if (communicator_.rank() == 0) {
        files.push_back(create(place, file.name, relay));
      } else {
        relay([](std::string_view) {});
      }
    }
  }
  return files;
}

void RankFiles::await_receipts(const fs::path& folder, const std::vector<int>& writers) const {
  for (const int rank : writers) {
    // Listing the folder makes an NFS client look again for a name that it has found absent.
    const auto is_receipt = [&](const fs::path& path) { return path == receipt_of(folder, rank); };
    while (std::ranges::none_of(fs::directory_iterator(folder), is_receipt)) {
      if (Clock::now() > deadline_.load())
        throw IoError(fmt::format("rank {} has not written its files", rank));
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    remove(receipt_of(folder, rank));
  }
}

void RankFiles::flush(const fs::path& folder, std::function<void()> commit) {
  const fs::path place = agreed(folder);
  const std::vector<std::string> writes =
      all_gather(communicator_, unflushed_.empty() ? "" : "writes");
  std::vector<int> writers;
  for (int rank = 1; rank < communicator_.size(); ++rank) {
    if (!writes[rank].empty()) writers.push_back(rank);
  }
  const int rank = communicator_.rank();
  if (rank > 0 && unflushed_.empty()) return;
  flushing_ = std::async(std::launch::async, [=, this, files = std::exchange(unflushed_, {}),
                                              then = std::move(commit)]() mutable {
    const std::function<void()> finish = std::exchange(then, nullptr);
    for (const auto& [name, file] : std::exchange(files, {})) file->sync();
    if (rank > 0) {
      std::ignore = File(receipt_of(place, rank), O_WRONLY | O_CREAT);
      return;
    }
    await_receipts(place, writers);
    finish();
  });
}

// Rank 0 comes last, so that it never waits for the receipt of a rank that has failed.
void RankFiles::wait() {
  for (const bool is_first : {false, true}) {
    together(communicator_, [&] {
      if ((communicator_.rank() == 0) == is_first && flushing_.valid()) flushing_.get();
    });
  }
}

void RankFiles::poll() {
  if (flushing_.valid() && flushing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    flushing_.get();
}

}  // namespace tutti

#include "io/data/formats/language/token_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <future>

#include <cstring>
#include "core/backends/cpu/simd/threads.h"
#include "core/base/cache_folder.h"
#include "core/base/error.h"
#include "io/data/sources/file_set.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

/// It goes up with any change to a shard's layout, or to what the same row becomes.
constexpr int kShardVersion = 4;

/// Locks on the bytes of an empty file, one for each block. They end with the process.
class BlockLocks {
 public:
  explicit BlockLocks(const std::filesystem::path& path)
      : file_(path, O_RDWR | O_CREAT, Access::owner) {}

  bool try_lock(int64_t block) const { return set(F_OFD_SETLK, F_WRLCK, block, 1); }
  void unlock(int64_t block) const { set(F_OFD_SETLK, F_UNLCK, block, 1); }
  void wait_for_all() const {
    while (!set(F_OFD_SETLKW, F_WRLCK, 0, 0)) {
    }
  }

 private:
  bool set(int command, int16_t type, int64_t first, int64_t count) const {
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = first, .l_len = count};
    if (fcntl(file_.descriptor(), command, &range) == 0) return true;
    if (errno != EAGAIN && errno != EACCES && errno != EINTR) file_.fail("lock");
    return false;
  }

  File file_;
};

/// One file on its way into the cache.
class ShardMaker {
 public:
  ShardMaker(const std::filesystem::path& source, const std::filesystem::path& folder,
             const Tokenising& how)
      : source_(source),
        how_(how),
        stamp_(change_stamp(source)),
        stem_(folder / fmt::format("{:016x}", checksum(fmt::format("{} {} {}", kShardVersion,
                                                                   source.string(), how.recipe)))) {
  }

  /// Tokenises the blocks that nobody else has taken.
  void help() {
    if (finished()) return;
    const BlockLocks locks(named(".lock"));
    blocks_ = for_each_block([&](int64_t block, const std::vector<JsonRow>& rows) {
      if (!locks.try_lock(block)) return true;
      const bool is_needed = !finished();
      if (is_needed) make_block(block, rows);
      locks.unlock(block);
      return is_needed;
    });
  }

  /// Waits for the others, does what they have left undone, and joins the blocks.
  TokenShard finish() {
    if (!finished()) join_blocks();
    TokenShard shard = finished().value();
    require_good(shard);
    return shard;
  }

 private:
  std::filesystem::path named(const std::string& ending) const { return stem_.string() + ending; }
  std::filesystem::path block_file(int64_t block) const {
    return named(fmt::format(".blocks/{}", block));
  }
  std::optional<TokenShard> finished() const { return TokenShard::open(named(".tokens"), stamp_); }

  void require_good(const ShardSummary& summary) const {
    if (how_.skips_bad_rows || summary.faults.empty()) return;
    const auto& [line, fault] = *summary.faults.begin();
    throw BadSample(fmt::format("{}:{}: {}", source_.string(), line, fault));
  }
  void require_good(const TokenShard& shard) const { require_good(shard.summary()); }

  /// Returns how many there are, unless `visit` has said to stop.
  std::optional<int64_t> for_each_block(
      const std::function<bool(int64_t, const std::vector<JsonRow>&)>& visit) const {
    constexpr size_t kBlockBytes = 1 << 20;
    JsonRows reader(source_, how_.settings["path"]);
    for (int64_t block = 0;; ++block) {
      std::vector<JsonRow> rows;
      for (size_t bytes = 0; bytes < kBlockBytes; bytes += rows.back().text.size() + 1) {
        std::optional<JsonRow> row = reader.next();
        if (!row) break;
        rows.push_back(std::move(*row));
      }
      if (rows.empty()) return block;
      if (!visit(block, rows)) return std::nullopt;
    }
  }

  void make_block(int64_t block, const std::vector<JsonRow>& rows) const {
    if (const auto made = TokenShard::open(block_file(block), stamp_)) return require_good(*made);
    std::vector<std::pair<int64_t, EncodedRow>> encoded(rows.size());
    std::atomic<size_t> next = 0;
    const auto work = [&] {
      for (size_t i = next++; i < rows.size(); i = next++) {
        try {
          encoded[i] = {rows[i].line, how_.encode(rows[i].parse())};
        } catch (const InputError& fault) {
          encoded[i] = {rows[i].line, {.fault = fault.what()}};
          // Every earlier row has been taken, so the first bad one is still found.
          if (!how_.skips_bad_rows) next = rows.size();
        }
      }
    };
    std::vector<std::future<void>> helpers;
    for (int i = 1; i < thread_count(); ++i)
      helpers.push_back(std::async(std::launch::async, work));
    work();
    for (std::future<void>& helper : helpers) helper.get();
    for (const auto& [line, row] : encoded) {
      if (!row.fault.empty()) require_good(ShardSummary{.faults = {{line, row.fault}}});
    }
    create_directories(named(".blocks"));
    TokenShard::write(block_file(block), stamp_, how_.tokenizer, encoded);
  }

  void join_blocks() {
    const BlockLocks locks(named(".lock"));
    locks.wait_for_all();
    if (finished()) return;
    const auto open_block = [&](int64_t block) {
      return TokenShard::open(block_file(block), stamp_);
    };
    int64_t present = 0;
    while (blocks_ && present < *blocks_ && open_block(present)) ++present;
    if (blocks_ != present) {
      blocks_ = for_each_block([&](int64_t block, const std::vector<JsonRow>& rows) {
        make_block(block, rows);
        return true;
      });
    }
    if (change_stamp(source_) != stamp_)
      throw InputError(source_.string() +
                       " changed while it was read; run again once it is complete");
    TokenShard::join(named(".tokens"), stamp_, blocks_.value(),
                     [&](int64_t block) { return open_block(block).value(); });
    remove_all(named(".blocks"));
  }

  std::filesystem::path source_;
  const Tokenising& how_;
  std::string stamp_;
  std::filesystem::path stem_;
  std::optional<int64_t> blocks_;
};

std::filesystem::path writable_cache(const Setting& given) {
  const std::filesystem::path folder =
      given.is_null() ? cache_folder("tutti/tokens") : given.path();
  std::error_code error;
  create_directories(folder, error);
  if (error)
    given.reject(fmt::format("cannot create '{}': {}; name a folder for the tokens here",
                             folder.string(), error.message()));
  return folder;
}

}  // namespace

std::vector<TokenShard> tokenise_files(const std::vector<std::filesystem::path>& files,
                                       const Tokenising& how) {
  const std::filesystem::path folder = writable_cache(how.settings["cache"]);
  std::vector<ShardMaker> makers;
  for (const std::filesystem::path& file : files) makers.emplace_back(file, folder, how);
  // Processes begin at different files, so that few of them read the same one.
  const size_t first = checksum(std::to_string(getpid())) % makers.size();
  for (size_t i = 0; i < makers.size(); ++i) makers[(first + i) % makers.size()].help();
  std::vector<TokenShard> shards;
  for (ShardMaker& maker : makers) shards.push_back(maker.finish());
  return shards;
}

}  // namespace tutti

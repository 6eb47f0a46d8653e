#include "core/backends/cuda/disk_cache.h"

#include <gtest/gtest.h>

#include "tests/scratch_folder.h"

namespace tutti::cuda {
namespace {

std::string fetch(const std::filesystem::path& folder, std::string_view key,
                  const std::string& fresh) {
  return DiskCache(folder).fetch(key, [&] { return fresh; });
}

TEST(DiskCache, KeepsBytesByKey) {
  const ScratchFolder folder;
  const std::string bytes("\n\0\r\xff", 4);
  EXPECT_EQ(fetch(folder / "new", "a", bytes), bytes);
  EXPECT_EQ(fetch(folder / "new", "b", "other"), "other");
  EXPECT_EQ(fetch(folder / "new", "a", "made again"), bytes);
  EXPECT_EQ(folder.list("new").size(), 2);
}

TEST(DiskCache, MakesADamagedEntryAgain) {
  const ScratchFolder folder;
  fetch(folder.path(), "key", "first");
  const std::string entry = *folder.list().begin();
  std::filesystem::resize_file(folder / entry, folder.read(entry).size() - 1);
  EXPECT_EQ(fetch(folder.path(), "key", "second"), "second");
  EXPECT_EQ(fetch(folder.path(), "key", "third"), "second");
}

TEST(DiskCache, WorksWhereItCannotWrite) {
  const ScratchFolder folder;
  EXPECT_EQ(fetch(folder.write("file", "") / "below", "key", "made"), "made");
}

}  // namespace
}  // namespace tutti::cuda

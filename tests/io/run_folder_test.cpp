#include "io/run/run_folder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cmath>
#include <csignal>

#include <nlohmann/json.hpp>
#include "io/run/metrics_log.h"
#include "tests/failure.h"
#include "tests/io/full_disk.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(Json, KeepsItsOrderAndSurvivesBadTextAndNumbers) {
  const Json record{
      {"z", int64_t{1} << 60}, {"text", "a\"\n\xff"}, {"nan", NAN}, {"in", {{"inf", -INFINITY}}}};
  EXPECT_EQ(to_json_text(record), R"({"z":1152921504606846976,"text":"a\"\n)"
                                  "\uFFFD"
                                  R"(","nan":null,"in":{"inf":null}})"
                                  "\n");
}

TEST(AtomicWrite, KeepsTheOldContentWhenTheDiskIsFull) {
  const ScratchFolder folder;
  write_file_atomically(folder / "x", "old");
  const std::string message = failure_of<IoError>([&] {
    const FullDisk full(4);
    write_file_atomically(folder / "x", "far too long");
  });
  EXPECT_THAT(message, HasSubstr("cannot write"));
  EXPECT_EQ(folder.read("x"), "old");
  EXPECT_THAT(folder.list(), ElementsAre("x"));
}

TEST(AtomicWrite, ReplacesOnlyRegularFilesInFoldersThatExist) {
  const ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT(failure_of<IoError>([&] { write_file_atomically(folder / "pipe", ""); }),
              HasSubstr("not a regular file"));
  EXPECT_THAT(failure_of<IoError>([&] { write_file_atomically(folder / "none/x", ""); }),
              HasSubstr("there is no folder"));
}

TEST(AtomicWrite, KeepsThePermissionsOfWhatItReplaces) {
  using std::filesystem::perms;
  const ScratchFolder folder;
  const std::filesystem::path file = folder.write("x", "old");
  for (const perms mode : {perms{0600}, perms{0664}, perms{0440}}) {
    permissions(file, mode);
    write_file_atomically(file, "new");
    EXPECT_EQ(status(file).permissions(), mode);
  }
  write_file_atomically(file, "secret", Access::owner);
  EXPECT_EQ(status(file).permissions(), perms{0600});
}

TEST(RunFolder, HasOneWriterAtATime) {
  const ScratchFolder folder;
  RunFolder second(folder / "runs/a");
  {
    RunFolder first(folder / "runs/a");
    EXPECT_TRUE(folder.list().empty());
    first.claim();
    EXPECT_THAT(failure_of([&] { second.claim(); }), HasSubstr("in use by another job"));
  }
  EXPECT_NO_THROW(second.claim());
}

TEST(RunFolderDeathTest, IsFreeAndTidyAfterItsJobIsKilled) {
  const ScratchFolder folder;
  RunFolder run(folder.path());
  const auto die_while_writing = [&] {
    run.claim();
    folder.write(".model.onnx.1.partial", "half");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(die_while_writing(), testing::KilledBySignal(SIGKILL), "");
  run.claim();
  run.write_config("seed: 0\n");
  run.write_summary({{"steps", 3}});
  EXPECT_THAT(folder.list(), ElementsAre(".lock", ".lock.owner", "config.yaml", "summary.json"));
  EXPECT_EQ(folder.read("summary.json"), "{\n  \"steps\": 3\n}\n");
}

TEST(RunFolder, BlamesTheConfigWhenItCannotBeCreated) {
  const ScratchFolder folder;
  EXPECT_THAT(failure_of([&] { RunFolder(folder.write("file", "") / "run").claim(); }),
              HasSubstr("choose another 'output'"));
}

TEST(MetricsLog, ResumingDropsLaterStepsAndTornLines) {
  const ScratchFolder folder;
  const std::string kept = "{\"step\": 9, \"loss\": 1}\n{\"step\": 10}\n{\"step\": 10, \"a\": 2}\n";
  folder.write("m", "\0\0\n"s + kept + "{\"step\": 100}\n{\"step\": 1");
  const MetricsLog log(folder / "m", 10);
  log.write(20, {{"split", "train"}});
  EXPECT_EQ(folder.read("m"), kept + "{\"step\":20,\"split\":\"train\"}\n");
}

TEST(MetricsLog, StartsEmptyWithoutACheckpointOrWithoutAFile) {
  const ScratchFolder folder;
  MetricsLog(folder.write("a", "{\"step\": 0}\n"), std::nullopt).write(1, Json::object());
  MetricsLog(folder / "b", 5).write(6, Json::object());
  EXPECT_EQ(folder.read("a"), "{\"step\":1}\n");
  EXPECT_EQ(folder.read("b"), "{\"step\":6}\n");
}

}  // namespace
}  // namespace tutti

#include "io/checkpoint/checkpoint.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>

#include <fcntl.h>
#include "io/files/checksum.h"
#include "tests/failure.h"
#include "tests/io/full_disk.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

class Checkpoints : public testing::Test {
 protected:
  static Checkpoint at(int64_t step, float weight = 1) {
    return {.step = step,
            .samples = step * 8,
            .world_size = 3,
            .config = "output: /caf\xe9\n",
            .settings = {{"seed", "0"}},
            .fields = {{.name = "input", .type = {DType::uint16, {2, 5}}},
                       {.name = "target",
                        .role = Field::Role::target,
                        .type = {DType::int64, {}},
                        .class_names = {"cat", "dog"}}},
            .state = {.totals = {9, {{0.5, 2}}, 1, 2, 3, 0.25, 1.5},
                      .divergence = {2.5, 1.5, 1.25, 4, 3, 2, 1},
                      .early_stopping = {"loss", 7, {-1, 2}, {-2, 1}, 3, 4, {{"loss", 1}}}},
            .groups = {{"model", {{"w", Tensor::from<float>({2}, {weight, 2})}}}, {"ranks", {}}}};
  }
  static void save_with(CheckpointWriter& writer, Checkpoint checkpoint, int64_t healthy_step) {
    const auto scratch = writer.make_scratch();
    for (const auto& group : checkpoint.groups) {
      const File file(CheckpointFile{group.first}.path_in(*scratch), O_WRONLY | O_CREAT);
      checkpoint.files.push_back(write_checkpoint_file(
          file, group.first, [&](const Sink& sink) { write_safetensors({group.second}, sink); }));
    }
    writer.commit(*scratch, checkpoint, healthy_step);
  }

  void save(const Checkpoint& checkpoint, int keep = 3) const {
    CheckpointWriter writer(folder / "c", keep);
    save_with(writer, checkpoint, checkpoint.step);
  }
  CheckpointSearch search() const { return newest_valid_checkpoint(folder / "c"); }
  double newest_weight() const {
    return search().checkpoint.value().groups["model"]["w"].load().values()[0];
  }

  ScratchFolder folder;
};

TEST_F(Checkpoints, HoldAllThatWasSaved) {
  EXPECT_FALSE(search().checkpoint.has_value());
  const Checkpoint saved = at(500);
  save(saved);
  EXPECT_THAT(folder.list("c/step-000500"),
              ElementsAre("manifest.pb", "model.safetensors", "ranks.safetensors"));
  EXPECT_EQ(search().checkpoint.value().path, folder / "c/step-000500");
  const Checkpoint loaded = open_checkpoint(search().checkpoint.value().path);
  EXPECT_EQ(std::tie(loaded.step, loaded.samples, loaded.world_size, loaded.config),
            std::tie(saved.step, saved.samples, saved.world_size, saved.config));
  EXPECT_EQ(loaded.settings, saved.settings);
  EXPECT_EQ(loaded.fields, saved.fields);
  EXPECT_EQ(loaded.state, saved.state);
  EXPECT_THAT(loaded.groups.at("model").at("w").load().values(), ElementsAre(1, 2));
  EXPECT_TRUE(loaded.groups.at("ranks").empty());
}

TEST_F(Checkpoints, KeepTheNewestByNumberAndLeaveOtherNamesAlone) {
  folder.write("c/step-000001-best/note", "");
  for (const int step : {5, 999'998, 999'999, 1'000'000}) save(at(step), 2);
  EXPECT_THAT(folder.list("c"), ElementsAre("step-000001-best", "step-1000000", "step-999999"));
  EXPECT_EQ(search().checkpoint.value().step, 1'000'000);
}

TEST_F(Checkpoints, TheLastHealthyOneStaysUntilALaterOneIs) {
  CheckpointWriter writer(folder / "c", 2);
  for (const int step : {10, 20, 30, 40, 50}) save_with(writer, at(step), std::min(step - 1, 25));
  EXPECT_THAT(folder.list("c"), ElementsAre("step-000020", "step-000040", "step-000050"));
  save_with(writer, at(60), 59);
  EXPECT_THAT(folder.list("c"), ElementsAre("step-000050", "step-000060"));
  writer.set_aside_after(50, "diverged");
  EXPECT_THAT(folder.list("c"), ElementsAre("step-000050", "step-000060-diverged"));
}

TEST_F(Checkpoints, AnyFlippedBitCutOrMissingFileFallsBackToTheLastSoundOne) {
  save(at(1));
  save(at(2));
  for (const std::string& name : folder.list("c/step-000002")) {
    const fs::path file = "c/step-000002/" + name;
    const std::string sound = folder.read(file);
    const auto expect_fallback = [&] {
      const CheckpointSearch found = search();
      ASSERT_EQ(found.checkpoint.value().step, 1);
      ASSERT_EQ(found.skipped.size(), 1);
      EXPECT_EQ(found.skipped[0].path, folder / "c/step-000002");
      EXPECT_THAT(found.skipped[0].reason, HasSubstr(name));
    };
    for (size_t bit = 0; bit < sound.size() * 8; ++bit) {
      std::string flipped = sound;
      flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << (bit % 8)));
      folder.write(file, flipped);
      expect_fallback();
    }
    for (size_t size = 0; size < sound.size(); ++size) {
      folder.write(file, sound.substr(0, size));
      expect_fallback();
    }
    fs::remove(folder / file);
    expect_fallback();
    folder.write(file, sound);
  }
}

TEST_F(Checkpoints, DamagedOnesAreReplacedAndNeverCountAsKept) {
  save(at(1));
  folder.write("c/step-000003/manifest.pb", "junk");
  folder.write("c/step-000003/stale.safetensors", "junk");
  save(at(2), 1);
  EXPECT_EQ(search().checkpoint.value().step, 2);
  save(at(3, 7), 1);
  EXPECT_THAT(folder.list("c"), ElementsAre("step-000003"));
  EXPECT_FALSE(fs::exists(folder / "c/step-000003/stale.safetensors"));
  EXPECT_EQ(newest_weight(), 7);
}

TEST_F(Checkpoints, SurviveADeathInTheMiddleOfReplacingOne) {
  save(at(1, 7));
  fs::rename(folder / "c/step-000001", folder / "c/step-000001.replaced");
  folder.write("c/.partial/half.safetensors", "junk");
  EXPECT_EQ(newest_weight(), 7);
  EXPECT_TRUE(search().skipped.empty());
  save(at(2));
  EXPECT_THAT(folder.list("c"), ElementsAre("step-000002"));
  EXPECT_EQ(folder.list("c/step-000002").size(), 3);
}

TEST_F(Checkpoints, OneOfANewerFormatIsNeitherSkippedNorDeleted) {
  save(at(1));
  // In protobuf's encoding: format_version 9, the manifest "future", and their checksum.
  const auto seal = std::bit_cast<std::array<char, 8>>(checksum("\x09\0\0\0future"s));
  const std::string manifest = "\x08\x09\x12\006future\x19" + std::string(seal.data(), seal.size());
  folder.write("c/step-000002/manifest.pb", manifest);
  EXPECT_THAT(failure_of([&] { search(); }), HasSubstr("has checkpoint format 9"));
  for (const int step : {2, 3}) {
    EXPECT_THAT(failure_of([&] { save(at(step), 1); }), HasSubstr("has checkpoint format 9"));
  }
  EXPECT_EQ(folder.read("c/step-000002/manifest.pb"), manifest);
}

TEST_F(Checkpoints, AFullDiskLeavesTheEarlierOnesIntact) {
  save(at(1, 7));
  for (const int step : {1, 2}) {
    const std::string message = failure_of<IoError>([&] {
      const FullDisk full(20);
      save(at(step), 1);
    });
    EXPECT_THAT(message, HasSubstr("cannot write " + (folder / "c").string()));
    EXPECT_THAT(folder.list("c"), ElementsAre("step-000001"));
    EXPECT_EQ(newest_weight(), 7);
  }
}

}  // namespace
}  // namespace tutti

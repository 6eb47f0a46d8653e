#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "io/data/data_section.h"
#include "io/data/loader.h"
#include "launch/config/yaml.h"
#include "tests/failure.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::string_literals;

class Text : public testing::Test {
 protected:
  Setting data(const std::string& yaml) const {
    return resolve(data_options(), parse_yaml(yaml, {"job.yaml", 1, folder_.path()}));
  }
  Pipeline open(const std::string& keys) const {
    return open_data(data("train: {" + keys + "}"), 0).training;
  }
  void write(const std::string& name, std::string_view content) const {
    folder_.write(name, content);
  }

 private:
  ScratchFolder folder_;
};

std::vector<int64_t> read(const Pipeline& data, int64_t sample, size_t field) {
  std::vector<int64_t> values(data.fields()[field].type.count());
  data.dataset().read(sample, field, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

/// Each sample of a dataset of lines, as "NUMBER TEXT".
std::vector<std::string> listing(const Pipeline& data) {
  std::vector<std::string> lines;
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    const std::vector<int64_t> bytes = read(data, sample, 0);
    lines.push_back(std::to_string(read(data, sample, 1)[0]) + " " +
                    std::string(bytes.begin(), std::ranges::find(bytes, 0)));
  }
  return lines;
}

TEST_F(Text, TokenFilesAreOneStreamInByteOrderOfTheirNames) {
  write("b.bin", "##\x03\x00\x04\x00\x05\x00\xff\xff"s);
  write("a.bin", "##\x00\x00\x01\x01\x02\x00"s);
  write("ab.bin", "##");
  const Pipeline data = open("format: tokens, path: '*.bin', sequence_length: 3, header_bytes: 2");
  ASSERT_EQ(data.size(), 2);
  EXPECT_THAT(read(data, 0, 0), ElementsAre(0, 257, 2));
  EXPECT_THAT(read(data, 0, 1), ElementsAre(257, 2, 3));
  EXPECT_THAT(read(data, 1, 1), ElementsAre(4, 5, 65535));
}

TEST_F(Text, FaultyTokenFilesAreRefused) {
  write("odd.bin", "abc");
  const auto failure = [this](const std::string& keys) {
    return failure_of([&] { open(keys + ", sequence_length: 3"); });
  };
  EXPECT_THAT(failure("format: tokens, path: odd.bin"), HasSubstr("odd.bin has 3 bytes"));
  EXPECT_THAT(failure("format: text, path: odd.bin"), HasSubstr("hold 3 tokens"));
  EXPECT_THAT(failure("format: text, path: [odd.bin, '*.txt']"), HasSubstr("no file matches"));
}

TEST_F(Text, LinesReadAlikeHoweverTheyWereSaved) {
  const std::vector<std::pair<std::string, std::string>> files = {
      {"spam\tbuy now\nham\thi, you\nspam\twin\n", ""},
      {"\xEF\xBB\xBFspam\tbuy now\r\n\r\nham \thi, you\r\n\t\r\nspam\twin", ""},
      {"spam,buy now\rham,hi, you\r,\rspam,win\r", ", separator: ','"},
      {"Mail\ntext;label\nbuy now;spam\nhi, you;ham\nwin;spam\n",
       ", separator: ;, label: last, skip_lines: 2"}};
  std::set<std::string> fingerprints;
  for (const auto& [content, keys] : files) {
    write("mail.txt", content);
    const Pipeline data = open("format: lines, path: mail.txt" + keys);
    EXPECT_THAT(listing(data), ElementsAre("1 buy now", "0 hi, you", "1 win"));
    EXPECT_THAT(class_names(data.fields()), ElementsAre("ham", "spam"));
    fingerprints.insert(data.dataset().fingerprint());
  }
  EXPECT_EQ(fingerprints.size(), 1);
}

TEST_F(Text, AmbiguousLinesNameTheirCause) {
  const auto failure = [this](const std::string& content) {
    write("a.txt", content);
    return failure_of([this] { open("format: lines, path: a.txt"); });
  };
  EXPECT_THAT(failure("a\tone\n\nb,two\n"), HasSubstr("a.txt:3: no tab parts"));
  EXPECT_THAT(failure("label\ttext\na\t1\na\t2\nb\t3\nb\t4\nb\t5\nb\t6\n"),
              HasSubstr("may be a header"));
  EXPECT_THAT(failure("\xFF\xFE"
                      "a\0\t\0"s),
              HasSubstr("not UTF-8"));
}

TEST_F(Text, ClassesComeFromFileNamesOrAreNumbers) {
  write("law", "one\ntwo\n%\n%\nthree and more\n");
  write("art", "four\n%\n");
  EXPECT_THAT(
      listing(open("format: lines, path: [law, art], label: file, divider: '%', buckets: [8]")),
      ElementsAre("1 one\ntwo", "1 three an", "0 four"));
  write("numbers", "10\ta\n2\tb\n");
  EXPECT_THAT(listing(open("format: lines, path: numbers")), ElementsAre("10 a", "2 b"));
}

TEST_F(Text, EvaluationNumbersItsClassesAsTrainingDoes) {
  const auto evaluation = [this](std::string_view training, std::string_view lines) {
    write("train", training);
    write("eval", lines);
    const Setting both =
        data("{train: {format: lines, path: train}, eval: {format: lines, path: eval}}");
    return listing(open_data(both, 0).evaluation.value());
  };
  EXPECT_THAT(evaluation("a\tx\nb\tx\nc\tx", "c\tone\nb\ttwo"), ElementsAre("2 one", "1 two"));
  EXPECT_THAT(evaluation("-1\tx\n0\tx\n1\tx", "1\tone\n0\ttwo"), ElementsAre("2 one", "1 two"));
  EXPECT_THAT(evaluation("1\tx\n2\tx\n3\tx", "3\tone\n2\ttwo"), ElementsAre("3 one", "2 two"));
  EXPECT_THAT(failure_of([&] { evaluation("a\tx\nc\tx", "c\tone\nb\ttwo"); }),
              HasSubstr("eval:2: the training set has no class 'b'"));
  EXPECT_THAT(failure_of([&] { evaluation("1\tx\n2\tx", "1\tone\nunk\ttwo"); }),
              HasSubstr("eval:2: the training set has no class 'unk'"));
}

TEST_F(Text, FilesThatAreSavedInAnotherFormNameIt) {
  const auto failure = [this](const std::string& format, const std::string& content) {
    write("file", content + "and more");
    return failure_of([&] { open("format: " + format + ", path: file, sequence_length: 2"); });
  };
  EXPECT_THAT(failure("text", "\x1F\x8B\x08\x08"), HasSubstr("file is compressed with gzip"));
  EXPECT_THAT(failure("text", "\xFF\xFEh\0"s), HasSubstr("UTF-16"));
  EXPECT_THAT(failure("text", "\0h\0i"s), HasSubstr("UTF-16"));
  EXPECT_THAT(failure("tokens", "\x93NUMPY"), HasSubstr("NumPy array"));
  write("file", "\xEF\xBB\xBFtext");
  EXPECT_THAT(read(open("format: text, path: file, sequence_length: 2"), 0, 0),
              ElementsAre('t', 'e'));
}

TEST_F(Text, OneClassIsRefused) {
  write("x.pos", "good\n");
  write("x.neg", "bad\n");
  EXPECT_THAT(failure_of([this] { open("format: lines, path: 'x.*', label: file"); }),
              HasSubstr("every text has the label 'x'"));
}

std::string numbered_lines(int count) {
  std::string text;
  for (int i = 0; i < count; ++i)
    text += std::to_string(i) + "\t" + std::string(1 + (i * 7 % 20), 'x') + "\n";
  return text;
}

std::vector<int64_t> labels(const Pipeline& data) {
  std::vector<int64_t> all(data.size());
  for (int64_t sample = 0; sample < data.size(); ++sample) all[sample] = read(data, sample, 1)[0];
  return all;
}

TEST_F(Text, AFractionIsSetAsideWhateverTheSeed) {
  write("all", numbered_lines(103));
  const Setting settings = data("{train: {format: lines, path: all}, eval_fraction: 0.3}");
  const std::vector<int64_t> kept = labels(open_data(settings, 1).training);
  const std::vector<int64_t> held = labels(evaluation_pipeline(settings).value());
  EXPECT_EQ(held.size(), 31);
  EXPECT_EQ(kept, labels(open_data(settings, 2).training));
  std::vector<int64_t> both;
  std::ranges::merge(kept, held, std::back_inserter(both));
  EXPECT_EQ(both, labels(open("format: lines, path: all")));

  write("stream", "abcdefghi");
  const Setting stream =
      data("{train: {format: text, path: stream, sequence_length: 2}, eval_fraction: 0.25}");
  EXPECT_THAT(read(evaluation_pipeline(stream).value(), 0, 0), ElementsAre('g', 'h'));
}

TEST_F(Text, BucketsUseEachSampleOnceAndPadAlikeOnAllRanks) {
  write("all", numbered_lines(103));
  const Pipeline data = open("format: lines, path: all, buckets: [20, 5, 10]");
  const Sampler sampler({.samples = 103, .batch_size = 8, .shuffle = true}, data.padded_lengths());
  std::array loaders{Loader(data, sampler, {.shard = {0, 2}}),
                     Loader(data, sampler, {.shard = {1, 2}, .workers = 2})};
  std::array<std::vector<int64_t>, 2> epochs;
  std::array<std::vector<int64_t>, 2> lengths;
  for (int64_t step = 0; step < 2 * sampler.steps_per_epoch(); ++step) {
    const int64_t epoch = sampler.epoch_of(step);
    for (Loader& loader : loaders) {
      const Batch& batch = loader.next();
      const int64_t length = lengths[epoch].emplace_back(batch.inputs[0].size(1));
      ASSERT_EQ(length, sampler.padded_length(step));
      for (int64_t i = 0; i < batch.size; ++i) {
        const int64_t label = epochs[epoch].emplace_back(batch.targets[0].elements<int64_t>()[i]);
        const auto row = batch.inputs[0].elements<int64_t>().subspan(i * length, length);
        EXPECT_EQ(std::ranges::count(row, 'x'), 1 + (label * 7 % 20));
      }
    }
  }
  EXPECT_NE(lengths[0], lengths[1]);
  for (size_t epoch = 0; epoch < 2; ++epoch) {
    // 26 samples fit the least bucket, which makes three whole batches on each of the two ranks.
    EXPECT_EQ(std::ranges::count(lengths[epoch], 5), 6);
    std::ranges::sort(epochs[epoch]);
    EXPECT_EQ(epochs[epoch], labels(data));
  }
}

}  // namespace
}  // namespace tutti

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <numeric>

#include "io/data/dataset/dataset.h"
#include "tests/failure.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

using namespace std::string_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

template <typename T>
std::vector<T> read(const Dataset& dataset, int64_t sample, size_t field) {
  std::vector<T> values(dataset.fields()[field].type.count());
  dataset.read(sample, field, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

std::string npy(const std::string& type, const std::string& shape, const std::string& elements,
                const std::string& is_fortran = "False") {
  const std::string header =
      "{'descr': " + type + ", 'fortran_order': " + is_fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

class Formats : public testing::Test {
 protected:
  Setting file(const std::string& name, std::string_view content) const {
    folder.write(name, content);
    return mention(name);
  }
  Setting mention(Setting name) const {
    name.set_origin({.source = "job.yaml", .line = 7, .folder = folder.path()});
    return name;
  }
  std::string gzip(std::string_view content) const {
    gzFile out = gzopen((folder / "gz").c_str(), "wb");
    gzfwrite(content.data(), 1, content.size(), out);
    gzclose(out);
    return folder.read("gz");
  }

  static std::unique_ptr<Dataset> open(const char* format, const Setting& inputs,
                                       const Setting& targets) {
    Setting settings = Setting::map({{"format", format}, {"inputs", inputs}, {"targets", targets}});
    settings.set_name("data.train");
    return data_formats().create(settings, {});
  }
  std::string fault_in(const char* format, std::string_view inputs, std::string_view targets) {
    return failure_of([&] { open(format, file("x", inputs), file("y", targets)); });
  }

  ScratchFolder folder;
  const std::string images = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03\1\2\3\4\5\xff"s;
  const std::string labels = "\0\0\x08\x01\0\0\0\x02\x07\xc8"s;
  const std::string pair = npy("'|i1'", "(2,)", "\1\x9c");
};

TEST_F(Formats, IdxReadsAlikePlainAndCompressed) {
  const auto plain = open("idx", file("x", images), file("y", labels));
  const auto packed = open("idx", file("x.gz", gzip(images)), file("y.gz", gzip(labels)));
  for (const Dataset* dataset : {plain.get(), packed.get()}) {
    EXPECT_EQ(dataset->size(), 2);
    EXPECT_EQ(to_string(dataset->fields()), "input: uint8[1, 3, 1], target: int64[]");
    EXPECT_THAT(read<uint8_t>(*dataset, 1, 0), ElementsAre(4, 5, 255));
    EXPECT_THAT(read<int64_t>(*dataset, 1, 1), ElementsAre(200));
  }
  EXPECT_EQ(plain->fingerprint(), packed->fingerprint());
}

TEST_F(Formats, AFileCutAtAnyByteIsRefused) {
  for (const auto& [format, whole, targets] :
       {std::tuple("idx", images, labels), {"idx", gzip(images), labels}, {"npy", pair, pair}}) {
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT(fault_in(format, whole.substr(0, size), targets),
                  AllOf(StartsWith("job.yaml:7: data.train.inputs: " + (folder / "x").string()),
                        HasSubstr("cut short")))
          << format << " at " << size << " of " << whole.size();
    }
  }
}

TEST_F(Formats, IdxNamesTheCauseOfAFault) {
  std::string flipped = gzip(images);
  flipped[flipped.size() - 6] ^= 1;
  EXPECT_THAT(fault_in("idx", flipped, labels), HasSubstr("gzip data is damaged"));
  EXPECT_THAT(fault_in("idx", images + "x", labels), HasSubstr("longer than its shape"));
  EXPECT_THAT(fault_in("idx", labels, images), HasSubstr("swapped"));
  EXPECT_THAT(fault_in("idx", pair, labels), HasSubstr("not an IDX file"));
  EXPECT_THAT(fault_in("idx", "\0\0\x0d\x01"s, labels), HasSubstr("type code is 0x0d"));
  EXPECT_THAT(fault_in("idx", "\0\0\x08\x02\x7f\0\0\0\0\0\1\0"s, labels),
              HasSubstr("at most 4 GiB"));
  EXPECT_THAT(fault_in("idx", images, "\0\0\x08\x01\0\0\0\x01\x07"s),
              AllOf(HasSubstr("/y has 1 samples, but"), HasSubstr("/x has 2")));
}

TEST_F(Formats, AMissingFileOrAFolderIsBlamedOnItsLine) {
  for (const char* format : {"idx", "npy"}) {
    for (const char* name : {"none", "."}) {
      EXPECT_THAT(failure_of([&] { open(format, mention(name), "y"); }),
                  AllOf(StartsWith("job.yaml:7: data.train.inputs: cannot "),
                        HasSubstr(folder.path().string()), HasSubstr("check the path")));
    }
  }
}

TEST_F(Formats, NpyKeepsNamesAndTypes) {
  const auto dataset =
      open("npy",
           Setting::map({{"ids", file("a", npy("'<u2'", "(2, 2)", "\1\0\2\0\3\0\4\1"s))},
                         {"mask", file("b", npy("'|b1'", "(2L, 1L)", "\0\1"s))}}),
           file("c", npy("'<f4'", "(2,)", "\0\0\0\0\0\0\xc0\x3f"s)));
  EXPECT_EQ(to_string(dataset->fields()), "ids: uint16[2], mask: bool[1], target: float32[]");
  EXPECT_THAT(read<uint16_t>(*dataset, 1, 0), ElementsAre(3, 260));
  EXPECT_THAT(read<float>(*dataset, 1, 2), ElementsAre(1.5F));
}

TEST_F(Formats, NpyReadsBigEndianFortranOrder) {
  const auto dataset =
      open("npy", file("x", npy("'>i2'", "(2, 3)", "\0\1\0\4\0\2\0\5\0\3\1\6"s, "True")),
           file("y", pair));
  EXPECT_THAT(read<int16_t>(*dataset, 0, 0), ElementsAre(1, 2, 3));
  EXPECT_THAT(read<int16_t>(*dataset, 1, 0), ElementsAre(4, 5, 262));
}

TEST_F(Formats, NpyNamesTheCauseOfAFault) {
  const auto fault = [&](const std::string& content) { return fault_in("npy", content, pair); };
  EXPECT_THAT(fault(npy("'|O'", "(2,)", "")), HasSubstr("type 'O', not plain numbers"));
  EXPECT_THAT(fault(npy("[('a', '<f4')]", "(2,)", "")), HasSubstr("records"));
  EXPECT_THAT(fault(npy("'|u1'", "()", "x")), HasSubstr("has no samples"));
  EXPECT_THAT(fault(npy("'|u1'", "(0, 3)", "")), HasSubstr("has no samples"));
  EXPECT_THAT(fault(npy("'|u1'", "(2, x)", "")), HasSubstr("header is damaged"));
  EXPECT_THAT(fault(npy("'|u1'", "(9999999999, 9999999999)", "")), HasSubstr("no tensor can have"));
  EXPECT_THAT(fault("PK\3\4"), HasSubstr(".npz archive"));
  EXPECT_THAT(fault(pair + "x"), HasSubstr("too long"));
}

TEST_F(Formats, TheFingerprintFollowsContentAndShape) {
  const auto fingerprint = [&](const std::string& shape, const std::string& elements) {
    return open("npy", file("x", npy("'|u1'", shape, elements)), file("y", pair))->fingerprint();
  };
  EXPECT_NE(fingerprint("(2, 2)", "abcd"), fingerprint("(2, 2)", "abce"));
  EXPECT_NE(fingerprint("(2, 2)", "abcd"), fingerprint("(2, 2, 1)", "abcd"));

  std::string large(80 << 20, 'a');
  const std::string before = fingerprint("(2, 41943040)", large);
  large.back() = 'b';
  EXPECT_NE(fingerprint("(2, 41943040)", large), before);
}

TEST_F(Formats, ALabelOutsideTheClassesIsNamed) {
  const auto dataset = open("npy", file("x", npy("'<f2'", "(2,)", "abcd")), file("y", pair));
  EXPECT_NO_THROW(check_labels(*dataset, 1, 2, -100));
  EXPECT_THAT(failure_of([&] { check_labels(*dataset, 1, 2); }),
              HasSubstr("/y, sample 1: the label -100 is outside the model's 2 classes"));
  EXPECT_THAT(failure_of([&] { check_labels(*dataset, 1, 1, -100); }),
              HasSubstr("sample 0: the label 1 "));
  EXPECT_THAT(failure_of([&] { check_labels(*dataset, 0, 2); }), HasSubstr("not float16"));
}

TEST(Synthetic, ClassMeansOfOneSeedClassifyAnother) {
  const auto open = [](int seed) {
    return data_formats().create(Setting::map({{"format", "synthetic"},
                                               {"samples", 400},
                                               {"shape", Setting::list({150})},
                                               {"seed", seed}}),
                                 {});
  };
  const auto train = open(0);
  const auto test = open(1);
  EXPECT_NE(read<float>(*train, 0, 0), read<float>(*test, 0, 0));
  EXPECT_NE(train->fingerprint(), test->fingerprint());
  EXPECT_THAT(failure_of([&] { check_labels(*train, 1, 9); }), HasSubstr("the label 9 "));

  std::vector sums(10, std::vector<float>(150));
  std::vector<float> counts(10);
  for (int64_t i = 0; i < train->size(); ++i) {
    const int64_t label = read<int64_t>(*train, i, 1).front();
    std::ranges::transform(sums.at(label), read<float>(*train, i, 0), sums[label].begin(),
                           std::plus());
    ++counts[label];
  }
  for (int64_t i = 0; i < test->size(); ++i) {
    const std::vector<float> x = read<float>(*test, i, 0);
    std::vector<float> scores(10);
    for (size_t c = 0; c < 10; ++c) {
      scores[c] = std::inner_product(x.begin(), x.end(), sums[c].begin(), 0.0F) / counts[c];
    }
    ASSERT_EQ(std::ranges::max_element(scores) - scores.begin(),
              read<int64_t>(*test, i, 1).front());
  }
}

}  // namespace
}  // namespace tutti

#include "io/checkpoint/safetensors.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <cstring>

#include "io/checkpoint/slices.h"
#include "io/files/checksum.h"
#include "tests/failure.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

using namespace std::string_literals;
using testing::ElementsAre;
using testing::HasSubstr;

std::string file_of(const std::string& header, const std::string& data) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.data(), length.size()) + header + data;
}

/// What the reference implementation writes for two small arrays and some metadata.
const std::string kReference =
    file_of(R"({"__metadata__":{"k":"v"},"b":{"dtype":"F32","shape":[],"data_offsets":[0,4]},)"
            R"("a":{"dtype":"I16","shape":[1,2],"data_offsets":[4,8]}}   )",
            "\0\0\xc0\x3f\1\0\xfe\xff"s);

LazyTensors parse(const std::string& content) {
  const ScratchFolder folder;
  folder.write("x", content);
  return open_safetensors(TensorFile(folder / "x")).tensors;
}

std::string encoded(const Safetensors& file) {
  std::string content;
  write_safetensors(file, [&](std::string_view bytes) { content += bytes; });
  return content;
}

TEST(Safetensors, ReadsTheReferenceImplementationsFile) {
  const LazyTensors tensors = parse(kReference);
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(to_string(tensors.at("a").type()), "int16[1, 2]");
  EXPECT_THAT(tensors.at("a").load().values(), ElementsAre(1, -2));
  EXPECT_EQ(to_string(tensors.at("b").type()), "float32[]");
  EXPECT_THAT(tensors.at("b").load().values(), ElementsAre(1.5));
}

TEST(Safetensors, WritesAnAlignedFileWithTheWidestElementsFirst) {
  EXPECT_EQ(encoded({parse(kReference)}),
            file_of(R"({"a":{"data_offsets":[4,8],"dtype":"I16","shape":[1,2]},)"
                    R"("b":{"data_offsets":[0,4],"dtype":"F32","shape":[]}}    )",
                    "\0\0\xc0\x3f\1\0\xfe\xff"s));
}

TEST(Safetensors, EveryTypeSurvivesBitForBit) {
  std::map<std::string, Tensor> tensors = {{"none \"é\"", Tensor::empty({DType::float32, {0, 3}})}};
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    const Tensor tensor = Tensor::empty({static_cast<DType>(i), {3, 1}});
    std::memset(tensor.data(), i == 0 ? 1 : 0xf3 + i, tensor.type().bytes());
    tensors[std::string(name_of(tensor.dtype()))] = tensor;
  }
  const LazyTensors loaded = parse(encoded({{tensors.begin(), tensors.end()}}));
  ASSERT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    ASSERT_EQ(loaded.at(name).type(), tensor.type());
    EXPECT_TRUE(std::equal(tensor.data(), tensor.data() + tensor.type().bytes(),
                           loaded.at(name).load().data()));
  }
}

TEST(Safetensors, RefusesWhatIsCutShortOrInconsistent) {
  const auto fault = [](const std::string& content) { return failure_of([&] { parse(content); }); };
  for (size_t size = 0; size < kReference.size(); ++size) {
    EXPECT_THAT(fault(kReference.substr(0, size)),
                HasSubstr("x is not a valid safetensors file: it is cut short"));
  }
  EXPECT_THAT(fault(kReference + "x"), HasSubstr("goes on after"));
  for (const std::string& header :
       {R"({"a":{"dtype":"U8","shape":[2],"data_offsets":[0,1]}})"s,
        R"({"a":{"dtype":"U8","shape":[-1],"data_offsets":[0,1]}})"s,
        R"({"a":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}})"s, R"({"a":{}})"s, "[]"s,
        "{"s, std::string(100'000, '[')}) {
    EXPECT_THAT(fault(file_of(header, "x")), HasSubstr("not a valid safetensors file"));
  }
}

TEST(Slices, JoinAcrossFilesAndNameAGap) {
  const auto file_with = [](int64_t first, const std::vector<float>& values) {
    const ScratchFolder folder;
    folder.write("x", encoded(as_safetensors(
                          {{"w[0]", {2, 3}, first, Tensor::from({std::ssize(values)}, values)}})));
    return slices_in(open_safetensors(TensorFile(folder / "x"))).at(0);
  };
  const LazyTensor whole = joined({file_with(4, {5, 6}), file_with(0, {1, 2, 3, 4})}).at("w[0]");
  EXPECT_EQ(whole.shape(), (Shape{2, 3}));
  EXPECT_THAT(whole.read(3, 2).values(), ElementsAre(4, 5));
  EXPECT_THAT(failure_of([&] { joined({file_with(0, {1, 2})}).at("w[0]").load(); }),
              HasSubstr("lacks element 2"));
}

TEST(TensorFile, NoticesAFileThatIsWrittenToMeanwhile) {
  const ScratchFolder folder;
  folder.write("x", kReference);
  const LazyTensors tensors = open_safetensors(TensorFile(folder / "x")).tensors;
  last_write_time(folder / "x", last_write_time(folder / "x") + std::chrono::seconds(1));
  EXPECT_THAT(failure_of([&] { tensors.at("a").load(); }), HasSubstr("was changed"));
}

TEST(Checksum, IsXxh3) { EXPECT_EQ(checksum("abc"), 0x78af5f94892f3950); }

}  // namespace
}  // namespace tutti

// libFuzzer's entry point. The first byte picks a format, and the rest is its file, which must
// either load or be refused.

#include <array>

#include "io/data/data_section.h"
#include "launch/config/yaml.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

struct Trial {
  const char* file;
  const char* section;
};

// fuzz_seeds.py numbers its files in this order.
constexpr auto kTrials = std::to_array<Trial>({
    {"f", "train: {format: csv, path: f, target: y, missing: mean}\ntransforms: [standardize]"},
    {"f", "train: {format: csv, path: f, target: y, text: t, features: a}\non_error: skip"},
    {"f", "train: {format: libsvm, path: f, sparse: true}\non_error: skip"},
    {"f", "train: {format: recordio, path: f}\ntransforms: [{name: resize, size: [5, 7]}]"},
    {"r.idx", "train: {format: recordio, path: r.rec}\non_error: skip"},
    {"f", "train: {format: webdataset, path: f}\ntransforms: [{name: center_crop, size: 9}]"},
    {"images/a/f.jpg",
     "train: {format: image_folder, path: images}\ntransforms: [{name: random_crop, size: 30, "
     "padding: 15}, {name: random_resized_crop, size: 3}, horizontal_flip]"},
    {"images/a/f.jpg",
     "train: {format: image_pairs, images: images, masks: images}\n"
     "transforms: [{name: resize, size: 40}, {name: random_crop, size: 7, padding: 9}]"},
    {"f", "train: {format: npy, inputs: f}"},
    {"f", "train: {format: npz, path: f, inputs: x}"},
    {"f", "train: {format: idx, inputs: f}"},
    {"f", "train: {format: lines, path: f}"},
    {"f.json", "train: {format: csv, path: texts.csv, text: [a, b], tokenizer: f.json}"},
});

void load_some(const Pipeline& data) {
  constexpr int64_t kMostSamples = 20;
  constexpr size_t kMostBytes = 1 << 24;
  std::vector<std::vector<std::byte>> fields;
  std::vector<std::byte*> out;
  for (const Field& field : data.fields()) {
    if (field.type.bytes() > kMostBytes) return;
    out.push_back(fields.emplace_back(field.type.bytes()).data());
  }
  Pipeline::Scratch scratch = data.make_scratch();
  data.padded_lengths();
  for (int64_t i = 0; i < kMostSamples; ++i) data.load(i % data.size(), i, out, scratch);
}

}  // namespace
}  // namespace tutti

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tutti;
  static const ScratchFolder folder;
  static const std::vector<Setting> sections = [] {
    folder.write("texts.csv", "a,b\nHéllo wörld's 12 [PAD] 東京 😀,  ab <pad> abab\n");
    folder.write("r.rec", std::string("\x0A\x23\xD7\xCE\x18\0\0\0", 8) + std::string(24, '\0'));
    std::vector<Setting> resolved;
    for (const Trial& trial : kTrials)
      resolved.push_back(
          resolve(data_options(), parse_yaml(trial.section, {"job", 1, folder.path()})));
    return resolved;
  }();
  if (size == 0) return 0;
  const size_t chosen = data[0] % kTrials.size();
  folder.write(kTrials[chosen].file, {reinterpret_cast<const char*>(data) + 1, size - 1});
  try {
    const JobData opened = open_data(sections[chosen], 0);
    parse_preparation(to_json(opened.preparation), "fuzzed");
    load_some(opened.training);
  } catch (const InputError&) {
    return 0;
  }
  return 0;
}

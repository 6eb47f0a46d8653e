// Writes an epoch of a config's data as the model would get it, with all its padding:
//
//     data_probe CONFIG train|eval FOLDER
//
// The folder gets FIELD.npy for each field, weights.npy, and preparation.json. The format's
// remarks go to standard error.

#include <fmt/core.h>

#include "io/data/data_section.h"
#include "io/data/sources/npy.h"
#include "launch/config/config_file.h"
#include "launch/config/config_options.h"

namespace tutti {
namespace {

void dump(const Pipeline& data, const std::filesystem::path& folder) {
  Tensors arrays;
  for (const Field& field : data.fields()) {
    TensorType type = field.type;
    type.shape.insert(type.shape.begin(), data.size());
    arrays.push_back(Tensor::empty(type));
  }
  std::vector<float> weights;
  Pipeline::Scratch scratch = data.make_scratch();
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    std::vector<std::byte*> out;
    for (const Field& field : data.fields())
      out.push_back(arrays[out.size()].data() + (sample * field.type.bytes()));
    weights.push_back(data.load(sample, 0, out, scratch));
  }
  for (size_t i = 0; i < arrays.size(); ++i)
    write_npy(folder / (data.fields()[i].name + ".npy"), arrays[i]);
  for (const Remark& remark : data.dataset().remarks())
    fmt::print(stderr, "{}\n", to_string(remark));
  write_npy(folder / "weights.npy", Tensor::from({data.size()}, weights));
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  using namespace tutti;
  if (argc != 4) return 1;
  try {
    const JobData data = open_data(load_config(config_options(), argv[1], {})["data"], 0);
    const std::filesystem::path folder = argv[3];
    dump(std::string_view(argv[2]) == "eval" ? data.evaluation.value() : data.training, folder);
    write_file_atomically(folder / "preparation.json", to_json(data.preparation));
  } catch (const InputError& fault) {
    fmt::print(stderr, "{}\n", fault.what());
    return 2;
  }
}

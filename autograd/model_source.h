#pragma once

// What training needs to know about the file that a model was imported from. The defaults are for a
// model written in C++, which has no such file.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>
#include "core/graph/tensor.h"
#include "core/graph/variable.h"

namespace tutti {

class ModelSource {
 public:
  virtual ~ModelSource() = default;

  virtual bool is_file() const { return false; }
  /// Changes with the file's graph and weights.
  virtual std::string fingerprint() const { return {}; }
  /// The same for a folder of pretrained weights, which a run does not copy. Empty without one.
  virtual std::string base_fingerprint() const { return {}; }
  /// A weight that never changes and is in that folder, so that no checkpoint need hold it.
  /// Undefined for any other.
  virtual LazyTensor kept(const Variable& /*weight*/) const { return {}; }
  /// Throws an `InputError` if that folder has enough to plan with, but not to compute.
  virtual void require_weights() const {}
  /// What the file lacks, compared with the model that it was exported from.
  virtual std::vector<std::string> warnings() const { return {}; }
  /// Throws an `InputError` that lists what would not train as in that model, and what the file
  /// leaves open and no key has decided. Call it once the parameters are frozen.
  virtual void require_trainable() const {}
  /// Throws an `InputError` if that model could not load this one's tensors by name.
  virtual void require_whole_parameters() const {}

  /// Whether its first steps show that it takes levels of 0 to 255, and it has no record of its
  /// data.
  virtual bool rescales_levels() const { return false; }

  /// For each embedding that trains and whose `padding_idx` neither the file nor a key gives, the
  /// rows that are all zeros, if only some are. A lone one gets no gradient.
  virtual std::map<std::string, std::vector<int64_t>> zero_rows() const { return {}; }

  /// The other names of a tied parameter.
  virtual std::vector<std::string> aliases_of(const std::string& /*name*/) const { return {}; }
  /// That model's tensors that are no part of the state. Those that nothing reads are undefined.
  virtual std::map<std::string, Tensor> constants() const { return {}; }

  /// Writes the file as it was read.
  virtual void save_original(const std::filesystem::path& /*path*/) const {}
  /// Writes it with the present weights, in their original types.
  virtual void save_trained(const std::map<std::string, std::string>& /*metadata*/,
                            const std::filesystem::path& /*path*/) const {}
};

}  // namespace tutti

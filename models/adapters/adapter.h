#pragma once

// The base of the modules that wrap a whole model to change what it computes or what trains.

#include "autograd/module.h"

namespace tutti {

/// It forwards every query to its model, whose state keeps its names.
class Adapter : public Module {
 public:
  std::vector<std::string> input_names() const override { return model_.input_names(); }
  std::vector<std::string> output_names() const override { return model_.output_names(); }
  std::optional<int64_t> longest_sequence() const override { return model_.longest_sequence(); }
  TensorTypes memory_types() const override { return model_.memory_types(); }
  bool is_causal() const override { return model_.is_causal(); }
  const ModelSource& source() const override { return model_.source(); }

 protected:
  explicit Adapter(std::unique_ptr<Module> model) : model_(adopt(std::move(model))) {}
  Module& model() const { return model_; }

 private:
  Module& model_;
};

}  // namespace tutti

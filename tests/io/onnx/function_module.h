#pragma once

#include <string>
#include <utility>
#include <vector>

#include "autograd/module.h"
#include "core/graph/trace.h"

namespace tutti {

/// A module that computes a function, whose inputs and outputs are called x0, ... and y0, ...
class FunctionModule : public Module {
 public:
  explicit FunctionModule(Function function, size_t inputs = 1, size_t outputs = 1)
      : function_(std::move(function)), inputs_(inputs), outputs_(outputs) {}

  std::vector<std::string> input_names() const override { return numbered("x", inputs_); }
  std::vector<std::string> output_names() const override { return numbered("y", outputs_); }

 private:
  static std::vector<std::string> numbered(const std::string& stem, size_t count) {
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) names.push_back(stem + std::to_string(i));
    return names;
  }

  Tensors forward_all(const Tensors& inputs) override { return function_(inputs); }

  Function function_;
  size_t inputs_;
  size_t outputs_;
};

}  // namespace tutti

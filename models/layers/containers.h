#pragma once

// Modules that compose others: a sequence of layers, and a residual (skip) connection.

#include "autograd/module.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Applies its layers in turn. Unless they are given names, those are "0", "1" and so on.
class Sequential : public Module {
 public:
  template <typename Layer, typename... Arguments>
  Layer& append(Arguments&&... arguments) {
    return add<Layer>(std::to_string(size()), std::forward<Arguments>(arguments)...);
  }
  Module& append(std::unique_ptr<Module> layer) {
    return add(std::to_string(size()), std::move(layer));
  }
  /// Appends a layer under a name.
  using Module::add;

  size_t size() const { return children().size(); }

 protected:
  Tensor forward(const Tensor& x) override;
};

/// Adds its input to what its layers make of it.
class Residual : public Sequential {
 private:
  Tensor forward(const Tensor& x) override;
};

}  // namespace tutti
#pragma GCC visibility pop

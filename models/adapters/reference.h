#pragma once

// The reference model of preference tuning (DPO): a model as it was before training.

#include <map>

#include "models/adapters/adapter.h"

namespace tutti {

/// Computes what its model does. It also holds a frozen copy, reference.NAME, of each parameter of
/// `base` that trains. Inside new LoRA adapters there is none, so the reference takes no memory.
class WithReference final : public Adapter {
 public:
  /// `base` is the model, or the module inside its adapters.
  WithReference(std::unique_ptr<Module> model, Module& base);

  /// Takes the parameters' present sources for the copies.
  void copy_weights() const;
  /// What the reference gives. It works only in a trace.
  Tensor reference(const Tensors& inputs) const;

  Variables fresh_state() const override;
  void with_adapters_merged(const std::function<void(Module&)>& work) override {
    model().with_adapters_merged(work);
  }

 private:
  Tensors forward_all(const Tensors& inputs) override { return model().call(inputs); }

  Module& base_;
  std::map<Variable, Variable> copies_;
};

}  // namespace tutti

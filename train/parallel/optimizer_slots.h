#pragma once

// The optimiser's state for one parameter, or for one shard of it.

#include "dist/packing.h"
#include "train/optim/optimizer.h"

namespace tutti {

class OptimizerSlots {
 public:
  OptimizerSlots(const Variable& stored, const Optimizer& optimizer, Sharing sharing) {
    for (const std::string& slot : optimizer.slot_names())
      slots_.push_back(stored.like("optimizer." + slot + "." + stored.name(), sharing));
  }

  /// Calls `work` with their values, and keeps those as it leaves them.
  template <typename Work>
  Tensor with_values(const Work& work) const {
    Tensors values(slots_.begin(), slots_.end());
    Tensor result = work(values);
    for (size_t i = 0; i < slots_.size(); ++i) slots_[i].assign(values[i]);
    return result;
  }

  void list_in(SavedStates& states) const {
    for (const Variable& slot : slots_) states.push_back({slot});
  }

 private:
  Variables slots_;
};

}  // namespace tutti

#pragma once

// A loss takes its classes' weights in the order of the outputs. A config may give them by name.

#include "train/tasks/task.h"

namespace tutti {

/// A resolved loss with its `class_weights` and `pos_weight` as such a list.
Setting with_class_weights_listed(Setting loss, const Task& task);
/// Rejects a list of weights if the classes have two orders: a Hugging Face classifier's own, and
/// the data's.
void require_one_order_of_weights(const Setting& loss, Module& model);

}  // namespace tutti

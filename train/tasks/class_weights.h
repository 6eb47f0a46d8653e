#pragma once

// A loss takes its classes' weights by the outputs' numbers. A config may give them by name.

#include "train/tasks/task.h"

namespace tutti {

/// A resolved loss with those numbers for any names in its `class_weights` and `pos_weight`.
Setting with_classes_numbered(Setting loss, const Task& task);
/// Rejects a list of weights if the classes have two orders: a Hugging Face classifier's own, and
/// the data's.
void require_one_order_of_weights(const Setting& loss, Module& model);

}  // namespace tutti

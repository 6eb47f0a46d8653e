#pragma once

// The tasks on packed text: predicting its targets (pretraining and supervised fine-tuning), and
// direct preference optimisation (DPO; Rafailov et al., 2023).

#include "train/tasks/task.h"

namespace tutti {

std::unique_ptr<Task> make_packed_language_model(const Setting& settings, Task::Parts& parts);
std::unique_ptr<Task> make_dpo(const Setting& settings, Task::Parts& parts);

}  // namespace tutti

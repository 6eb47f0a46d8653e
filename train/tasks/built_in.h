#pragma once

// The tasks that tutti ships. Each function adds one file's tasks to `tasks()`.

#include "train/tasks/task.h"

namespace tutti {

void add_supervised_task(Registry<Task, Task::Parts&>& registry);
void add_distillation_task(Registry<Task, Task::Parts&>& registry);
void add_language_model_task(Registry<Task, Task::Parts&>& registry);
void add_generative_tasks(Registry<Task, Task::Parts&>& registry);

}  // namespace tutti

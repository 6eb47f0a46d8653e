#pragma once

#include <string>

#include "dist/communicator.h"
#include "train/job.h"
#include "train/reporter.h"
#include "train/train_step.h"

namespace tutti {

/// Trains a job to its end, from its run folder's newest sound checkpoint if there is one. Every
/// rank calls this. `config_text` is the resolved config as the run folder is to keep it.
/// `devices` joins the same ranks as `communicator`, and carries the back end's tensors.
void train(const Job& job, const std::string& config_text, Communicator& communicator,
           Communicator& devices, Backend& backend, Reporter& reporter);

/// Says how the batch is cut, and warns of what will train badly or not at all.
void report_plan(const Job& job, const TrainStep& step, int ranks, Reporter& reporter);

}  // namespace tutti

#include "train/job_options.h"

#include "io/data/data_section.h"
#include "models/losses/loss.h"
#include "train/loading/hf_defaults.h"
#include "train/loading/model_factory.h"
#include "train/metrics/metrics.h"
#include "train/optim/optimizer.h"
#include "train/optim/schedule.h"
#include "train/parallel/sync_plan.h"

namespace tutti {
namespace {

Option positive(std::string name = {}, std::string help = {}) {
  using namespace option;
  return integer(std::move(name), std::move(help)).at_least(1).at_most(1e9);
}

Option train_section() {
  using namespace option;
  return section(
      "train", "The steps.",
      {positive("epochs", "Passes over the data.").defaults_to(3).displaces("steps").operational(),
       positive("steps", "When set, it replaces `epochs`. An override of `epochs` unsets it.")
           .defaults_to(nullptr)
           .operational(),
       duration("time_limit", "Saves and stops, with status 75, after so long.")
           .defaults_to(nullptr)
           .above(0)
           .operational(),
       positive("batch_size", "Samples a step, over all ranks and micro-batches.").defaults_to(128),
       flag("drop_last", "Leaves out an epoch's last batch if it is short.").defaults_to(false),
       either("accumulate",
              "Gradient accumulation: micro-batches for each rank and step. `auto` takes the "
              "fewest that fit `memory`.",
              {positive(), word("auto")})
           .defaults_to(1)
           .operational(),
       either(
           "recompute",
           "Activation checkpointing: recomputes activations in backward instead of keeping "
           "them. A number cuts the forward pass into so many segments, and `true` into as many "
           "as save most memory. `auto` recomputes where that is the fastest way to fit `memory`.",
           {flag({}, {}), positive(), word("auto")})
           .defaults_to(false)
           .operational(),
       text("memory",
            "A rank's budget, such as `40GiB`. A job that needs more is refused. `auto` is its "
            "GPU's "
            "free memory, or its share of its host's.")
           .defaults_to("auto")
           .operational(),
       real("clip_norm", "Gradient clipping: the largest global norm of the gradients.")
           .defaults_to(nullptr)
           .above(0),
       real("ema",
            "Evaluates and exports an exponential moving average (EMA) of the weights, with this "
            "decay.")
           .defaults_to(nullptr)
           .above(0)
           .below(1),
       positive("max_skipped_steps",
                "So many non-finite steps in a row end the job, as do ten times as many if they "
                "are most of its steps.")
           .defaults_to(10)
           .operational(),
       flag("detect_nan",
            "Ends the job at the first NaN, and names the op that made it. It is slow, and not for "
            "fp16.")
           .defaults_to(false)
           .operational(),
       choice("precision",
              "Mixed precision: the type of matmuls and convolutions. Weights stay fp32. `mixed` "
              "takes the fastest on this hardware that is as exact as `bf16`.",
              {"fp32", "mixed", "tf32", "bf16", "fp16"})
           .defaults_to("fp32"),
       flag("deterministic", "On a GPU, uses only kernels that add in a fixed order.")
           .defaults_to(false)
           .operational(),
       flag("autotune",
            "On a GPU, times cuBLASLt's and cuDNN's plans at the start, and takes the fastest.")
           .defaults_to(false)
           .operational(),
       either("threads", "Compute threads for each rank.", {word("auto"), positive().at_most(4096)})
           .defaults_to("auto")
           .operational()});
}

Option eval_section() {
  using namespace option;
  return section(
             "eval", "Evaluation on `data.eval`.",
             {either("every", "Steps between evaluations. One always ends the run.",
                     {word("epoch"), positive()})
                  .defaults_to("epoch"),
              positive("max_samples", "Evaluates only so many, from all over the set.")
                  .defaults_to(nullptr),
              list("metrics",
                   "What to measure besides the loss. By default, accuracy and a language "
                   "model's perplexity.",
                   component({}, {}, metrics()))
                  .defaults_to(nullptr),
              text("monitor",
                   "The metric that decides what is best, when to stop, and what is a plateau.")
                  .defaults_to("loss"),
              positive(
                  "patience",
                  "Early stopping: stops after so many evaluations in a row without improvement.")
                  .defaults_to(nullptr),
              real("min_delta", "The least change that counts as an improvement.")
                  .defaults_to(0)
                  .at_least(0)})
      .operational();
}

Option checkpoint_section() {
  using namespace option;
  return section(
             "checkpoint", "Saving.",
             {either("every", "Steps or time between checkpoints. One always ends the run.",
                     {positive(), duration().above(0)})
                  .defaults_to(500),
              positive("keep",
                       "How many of the newest stay. So does the last from before a divergence.")
                  .defaults_to(3),
              choice(
                  "export",
                  "Which weights become `model.onnx`: the last, or those best by `eval.monitor`. "
                  "`auto` is the best with `eval.patience`, and else the last.",
                  {"auto", "last", "best"})
                  .defaults_to("auto")})
      .operational();
}

Option profile_section() {
  using namespace option;
  return section("profile", "Where the time goes.",
                 {list("steps", "The first and the last step to time, kernel by kernel.",
                       integer({}, {}).at_least(1))
                      .at_least(2)
                      .at_most(2)
                      .defaults_to(nullptr)})
      .operational();
}

}  // namespace

const Option& job_options() {
  using namespace option;
  static const Option declaration =
      section(
          {}, {},
          {path("output", "The run folder. By default it is `runs/` and the config file's name.")
               .defaults_to(nullptr)
               .from_working_folder(),
           integer("seed",
                   "Decides the initial weights, the order of samples and all other randomness.")
               .defaults_to(0)
               .at_least(0),
           choice("device", "Where each rank computes. `auto` takes GPUs if every rank has one.",
                  {"auto", "cpu", "cuda"})
               .defaults_to("auto")
               .operational(),
           component("model", "The network.", models()), data_options(),
           component("task", "What the model is trained to do.", tasks()).defaults_to("auto"),
           component("loss", "What training minimises.", losses()).defaults_to("cross_entropy"),
           component("optimizer", "The update rule.", optimizers()).defaults_to("sgd"),
           component("schedule", "How the learning rate changes.", schedules())
               .defaults_to("constant"),
           train_section(), sync_options(), eval_section(), checkpoint_section(),
           section(
               "log", "Reports.",
               {positive("every", "Steps between lines of metrics.").defaults_to(50),
                flag("tensorboard", "Also writes event files for TensorBoard.").defaults_to(true),
                flag("inputs", "Shows the first training images in TensorBoard and in reports.")
                    .defaults_to(false)})
               .operational(),
           profile_section()})
          .with_implications(with_hf_defaults);
  return declaration;
}

std::map<std::string, std::string> defining_job_settings(const Setting& config) {
  Setting own = Setting::map();
  for (const Option& key : job_options().children) own.set(key.name, config[key.name]);
  own.set("sync", with_presets(config["sync"]));
  auto settings = defining_settings(job_options(), own);
  // The file may move, but a run either began with one or did not.
  if (const Setting* file = config["model"].find("weights"); file != nullptr && !file->is_null())
    settings["model.weights"] = "given";
  return settings;
}

}  // namespace tutti

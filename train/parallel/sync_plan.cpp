#include "train/parallel/sync_plan.h"

#include <fmt/core.h>
#include <algorithm>
#include <map>
#include <ranges>

namespace tutti {
namespace {

FragmentPlan fragment_plan(const Setting& sync, bool is_adaptive) {
  FragmentPlan plan;
  plan.parts = static_cast<int>(sync["parts"].integer());
  plan.period = sync["period"].integer();
  plan.delay = sync["delay"].integer();
  // SparseLoCo's residual forgets, so what it sends needs a higher rate. Above 2, that overshoots
  // wherever SGD's local steps have converged, which an adaptive optimiser's do not.
  const Setting& rate = sync["outer"]["lr"];
  plan.outer_rate = rate.is_null() ? (is_adaptive ? 3 : 2) : rate.real();
  plan.outer_momentum = sync["outer"]["momentum"].real();
  if (plan.delay > plan.period) {
    sync["delay"].reject(fmt::format(
        "a fragment must be merged before it is sent again; make it at most the period, {}",
        plan.period));
  }
  return plan;
}

void refuse_fragment_keys(const Setting& sync) {
  for (const Setting* key : {&sync["parts"], &sync["period"], &sync["delay"], &sync["outer"]["lr"],
                             &sync["outer"]["momentum"]}) {
    if (key->is_null() || (key == &sync["delay"] && key->integer() == 0)) continue;
    key->reject(
        "mode 'full' exchanges all gradients at every step, so this has no meaning; remove it, or "
        "set sync.mode to partial, local or diloco");
  }
}

std::optional<int> group_size_of(const Setting& group) {
  if (group.is("node")) return std::nullopt;
  return group.is("rank") ? 1 : static_cast<int>(group.integer());
}

}  // namespace

Option sync_options() {
  using namespace option;  // Every line here is a declaration.
  constexpr double kMostSteps = 1e9;
  return section(
      "sync", "What the ranks exchange.",
      {choice("mode",
              "`full` averages gradients at every step (DDP); the others average weights "
              "periodically (local SGD, DiLoCo, SparseLoCo).",
              {"full", "partial", "local", "diloco", "sparseloco"})
           .defaults_to("full"),
       integer("parts", "Fragments that the weights are cut into: 8 for `partial`, or else 1.")
           .defaults_to(nullptr)
           .at_least(1)
           .at_most(1024),
       integer("period",
               "Steps between a fragment's exchanges: `parts` for `partial`, 4 for `sparseloco`, "
               "or else 32.")
           .defaults_to(nullptr)
           .at_least(1)
           .at_most(kMostSteps),
       integer("delay", "Steps that run while a fragment is in flight.").defaults_to(0).at_least(0),
       section("outer", "The outer optimiser, which applies the replicas' averaged change.",
               {real("lr",
                     "Its rate: 0.7 for `diloco`; for `sparseloco` 2 under SGD and 3 under any "
                     "other optimiser; or else 1.")
                    .defaults_to(nullptr)
                    .above(0),
                real("momentum", "Its Nesterov momentum: 0.9 for `diloco`, or else 0.")
                    .defaults_to(nullptr)
                    .at_least(0)
                    .below(1)}),
       component("compression",
                 "Gradient compression: how messages are encoded. The codec's keys may also stand "
                 "beside this one.",
                 codecs())
           .defaults_to("none")
           .with_keys_beside(),
       integer("warmup_steps",
               "First steps, in which gradients are averaged in full and uncompressed.")
           .defaults_to(0)
           .at_least(0),
       either("group",
              "Ranks that act as one replica. The mode and the codec apply between groups.",
              {word("rank"), word("node"), integer().at_least(1).at_most(1 << 20)})
           .defaults_to("rank")
           .operational(),
       flag("batch_norm",
            "SyncBatchNorm: takes batch norm's statistics over all ranks of a replica of the "
            "weights.")
           .defaults_to(false),
       flag("local_loss",
            "Lets a loss or a model that couples samples, as a contrastive one does, see each "
            "micro-batch alone. The result then depends on how the batch is cut.")
           .defaults_to(false)
           .operational(),
       flag("shard_optimizer",
            "ZeRO stage 1: each rank of a group, or else of the job, keeps and updates only its "
            "shard of the optimiser's state.")
           .defaults_to(false)
           .operational(),
       flag("shard_parameters",
            "FSDP, or ZeRO stage 3: each rank of a group, or else of the job, keeps only its shard "
            "of the parameters, their gradients and the optimiser's state.")
           .defaults_to(false)
           .operational(),
       flag("overlap", "Sends gradients while backward still runs.")
           .defaults_to(true)
           .operational(),
       duration("timeout", "The longest wait for one collective.")
           .defaults_to("10m")
           .above(0)
           .operational()});
}

Setting with_presets(Setting sync) {
  if (sync["mode"].is("full")) return sync;
  const auto fill = [](Setting& section, const char* key, const Setting& preset) {
    if (section[key].is_null()) section.set(key, preset);
  };
  const bool is_partial = sync["mode"].is("partial");
  const bool is_diloco = sync["mode"].is("diloco");
  fill(sync, "parts", is_partial ? 8 : 1);
  const bool is_sparse = sync["mode"].is("sparseloco");
  fill(sync, "period", is_partial ? sync["parts"].integer() : is_sparse ? 4 : 32);
  if (is_sparse && sync["compression"]["name"].is("none"))
    sync.set("compression", resolve(option::component("compression", "", codecs()), "sparseloco"));
  Setting outer = sync["outer"];
  if (!is_sparse) fill(outer, "lr", is_diloco ? 0.7 : 1.0);
  fill(outer, "momentum", is_diloco ? 0.9 : 0.0);
  sync.set("outer", std::move(outer));
  return sync;
}

SyncPlan::SyncPlan(const Setting& sync, bool is_adaptive)
    : settings(sync),
      codec(codecs().create(with_presets(sync)["compression"])),
      warmup_steps(sync["warmup_steps"].integer()),
      shards_parameters(sync["shard_parameters"].flag()),
      shards_optimizer(sync["shard_optimizer"].flag() && !shards_parameters),
      has_global_batch_norm(sync["batch_norm"].flag()),
      overlaps(sync["overlap"].flag()),
      allows_local_loss(sync["local_loss"].flag()),
      group_size(group_size_of(sync["group"])) {
  if (sync["mode"].is("full")) {
    refuse_fragment_keys(sync);
  } else {
    fragments = fragment_plan(with_presets(sync), is_adaptive);
  }
  if (has_global_batch_norm && fragments && group_size == 1) {
    sync["batch_norm"].reject(
        "in this mode each rank has weights of its own, so there are no statistics to share; "
        "use mode 'full', or sync.group");
  }
  if (shards_parameters && !has_groups() && (fragments || codec->is_lossy())) {
    sync["shard_parameters"].reject(fmt::format(
        "without groups all ranks hold one replica, so this {} has nothing to work between; set "
        "sync.group to 'node', or to the number of ranks that are to hold a replica",
        fragments ? "mode" : "codec"));
  }
  if (!shards_optimizer) return;
  const Setting& shard = sync["shard_optimizer"];
  if (fragments)
    shard.reject(
        "in this mode each replica needs all of its own optimiser's state; use mode 'full'");
  if (codec->is_lossy())
    shard.reject("this codec gives every rank the whole sum, not a shard; use none, fp16 or bf16");
}

std::vector<int> SyncPlan::group_labels(const std::vector<int>& hosts) const {
  if (!group_size) {
    std::map<int, int> sizes;
    for (const int host : hosts) ++sizes[host];
    const auto [least, most] = std::ranges::minmax(std::views::values(sizes));
    if (shards_groups() && least != most) {
      settings["group"].reject(fmt::format(
          "groups that hold shards must be of one size, but the hosts have {} to {} ranks; give "
          "them equally many, or set a number",
          least, most));
    }
    return hosts;
  }
  const auto ranks = static_cast<int>(hosts.size());
  const int size = shards_parameters && !has_groups() ? ranks : *group_size;
  if (ranks % size != 0)
    settings["group"].reject(
        fmt::format("{} ranks cannot form groups of {}; choose a divisor, or 'node'", ranks, size));
  return consecutive_labels(ranks, size);
}

}  // namespace tutti

#pragma once

// The config of distributed training: DDP, ZeRO-1, FSDP, gradient compression, local SGD or DiLoCo.
// strategy.h carries it out.

#include <memory>
#include <optional>

#include "dist/codec.h"
#include "dist/fragments.h"

namespace tutti {

/// The `sync` section.
Option sync_options();

/// A resolved `sync` section, with what its mode presets in the place of each key that is not set.
Setting with_presets(Setting sync);

/// What a resolved `sync` section asks for.
struct SyncPlan {
  /// Throws an `InputError`, with the reason, for settings that have no meaning together.
  /// `is_adaptive` is of the optimiser, for a preset that depends on it.
  explicit SyncPlan(const Setting& sync, bool is_adaptive = false);

  /// Each rank's group, given each rank's host. Ranks that split the parameters are one. Throws an
  /// `InputError` if the ranks do not divide.
  std::vector<int> group_labels(const std::vector<int>& hosts) const;

  bool has_groups() const { return group_size != 1; }
  /// Whether the ranks of each group split their replica's parameters or its optimiser's state.
  bool shards_groups() const { return shards_parameters || (shards_optimizer && has_groups()); }
  /// Whether replicas take steps on their own between exchanges, as in every mode but `full`.
  bool has_local_steps() const { return fragments.has_value(); }

  Setting settings;  ///< To reject.
  std::shared_ptr<const Codec> codec;
  std::optional<FragmentPlan> fragments;  ///< In every mode but `full`.
  int64_t warmup_steps;
  bool shards_parameters;
  bool shards_optimizer;  ///< That alone.
  bool has_global_batch_norm;
  bool overlaps;
  bool allows_local_loss;
  std::optional<int> group_size;  ///< Nothing stands for the ranks of a node.
};

}  // namespace tutti

#pragma once

// The compiled steps of an elastic job, one for each layout of its groups. They share the model and
// the arena, and only the current one holds the rest of the state.

#include <list>
#include <memory>

#include "dist/elastic/world.h"
#include "train/step/train_step.h"

namespace tutti {

/// Nothing here sends anything.
class StepCache {
 public:
  /// Makes the step for the layout that the group expects, with the plan's own micro-batches. Later
  /// ones have `least_micro_batches`, or as many more as they need to fit. The group and `devices`,
  /// which joins its ranks, must outlive this.
  StepCache(StepPlan plan, int least_micro_batches, ReplicaGroup& group, Communicator& devices,
            std::shared_ptr<Arena> arena);

  TrainStep& step() { return entries_.front().step; }
  const ElasticWorld& world() const { return entries_.front().world; }

  /// Makes the step for a membership the current one, and moves the state there.
  void switch_to(const Roll& roll);
  /// Compiles the steps for the loss of any one other group. Returns whether there was any to.
  bool compile_ahead(const Roll& roll);

 private:
  struct Key {
    std::vector<GroupShare> groups;
    GroupShare own;
    int micro_batches;

    bool operator==(const Key&) const = default;
  };
  struct Entry {
    Entry(const StepCache& cache, const GroupLayout& layout, Key own_key,
          TrainStep::Model placement);

    Key key;
    ElasticWorld world;
    TrainStep step;
  };

  StepPlan plan_for(const Key& key) const;
  Key key_for(const GroupLayout& layout, int64_t most_samples) const;

  StepPlan plan_;
  int least_micro_batches_;
  ReplicaGroup& group_;
  Communicator& devices_;
  std::shared_ptr<Arena> arena_;
  std::list<Entry> entries_;  ///< The current one, and then the others as they were last of use.
};

}  // namespace tutti

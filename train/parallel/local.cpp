// Local SGD, DiLoCo and partial synchronisation. Each group of ranks is a replica that steps on its
// own, and dist/fragments.h keeps the replicas' weights together.

#include "dist/collectives.h"
#include "train/parallel/all_reduce_update.h"

namespace tutti {
namespace {

class LocalStrategy final : public Strategy {
 public:
  using Strategy::Strategy;

  Communicator& scope_in(const Topology& topology, SyncStage stage) const override {
    return stage == SyncStage::main ? topology.group() : topology.world();
  }
  Sharing sharing() const override { return Sharing::per_replica; }

  std::unique_ptr<ParameterUpdate> make_update(Variables parameters) const override {
    return std::make_unique<AllReduceUpdate>(std::move(parameters), *this, nullptr, sharing());
  }

  void attach(const Variables& trained) override {
    const SyncPlan& plan = setup().plan;
    int64_t count = 0;
    for (const Variable& weight : trained) {
      const std::optional<ShardRange>& range = weight.shard_range();
      count += (range ? range->whole : weight.type()).count();
      if (!range && setup().topology.holds_shards()) {
        plan.settings["shard_parameters"].reject(
            "'" + weight.name() +
            "' has a sparse gradient, so it stays whole, which only mode "
            "'full' can combine with shards; make its gradient dense");
      }
    }
    if (count < plan.fragments.value().parts)
      plan.settings["parts"].reject("the model has fewer weights than that");
    fragments_.emplace(trained, *plan.fragments, *plan.codec, setup().topology.copies(),
                       setup().arena);
    for (const Variable& weight : trained) weight.set_sharing(sharing());
  }

  // MPI makes no progress in the background, so a program polls the fragments that are in flight.
  Tensors trace_program(const Function& body, const Tensors& arguments) const override {
    if (!fragments_->streams()) return body(arguments);
    Pending polls = keep_polling(setup().topology.world());
    Tensors results = body(arguments);
    polls.wait();
    return results;
  }

  void before_step(int64_t step) override {
    if (step == setup().plan.warmup_steps) fragments_->begin();
  }
  int64_t after_step(int64_t step) override {
    const int64_t local_steps = step + 1 - setup().plan.warmup_steps;
    return local_steps > 0 ? fragments_->after_step(local_steps) : 0;
  }
  int64_t bytes_between_steps() const override { return fragments_->bytes_per_step(); }
  void settle() override { fragments_->settle(); }
  std::set<int> unexchanged() const override { return fragments_->unexchanged(); }
  void repeat_exchanges(const std::set<int>& parts) override { fragments_->repeat(parts); }
  void release_scratch() override { fragments_->release_scratch(); }
  SavedStates state() const override { return fragments_->state(); }
  int64_t scratch_bytes() const override { return fragments_->scratch_bytes(); }

 private:
  std::optional<Fragments> fragments_;
};

}  // namespace

std::unique_ptr<Strategy> make_local_strategy(Strategy::Setup setup) {
  return std::make_unique<LocalStrategy>(std::move(setup));
}

}  // namespace tutti

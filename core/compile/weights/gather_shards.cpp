// Fully sharded data parallelism (FSDP, ZeRO-3) as a graph transform. Each read of a sharded
// variable becomes a read of a gathered copy, which is started a little ahead, dies after its last
// use, and is gathered again for a use that is far away.

#include <algorithm>
#include <map>

#include <deque>
#include "core/compile/gather_order.h"
#include "core/compile/passes.h"
#include "core/compile/weights/weight_reads.h"
#include "core/graph/storage.h"
#include "core/graph/trace.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

using Gathers = std::vector<GatherOrder::Gather>;

/// Where the gathers to prefetch end, once the first `awaited` are there: after the next, and after
/// any more that keep those in flight small.
size_t prefetch_end(const Gathers& gathers, size_t awaited, bool overlaps) {
  constexpr int64_t kAheadBytes = int64_t{16} << 20;
  size_t end = awaited;
  for (int64_t bytes = 0; overlaps && end < gathers.size(); ++end) {
    bytes += gathers[end].bytes;
    if (end > awaited && bytes > kAheadBytes) break;
  }
  return end;
}

/// A copy of a variable, with the node that needs it first.
struct GatheredCopy {
  Variable variable;
  DType dtype;
  int node;

  int64_t bytes() const { return variable.type().count() * static_cast<int64_t>(size_of(dtype)); }
};

/// A copy is in the compute type, unless one of its reads needs the variable's own.
std::vector<GatheredCopy> copies_for(const std::vector<WeightRead>& reads) {
  std::vector<GatheredCopy> copies;
  std::map<Variable, size_t> latest;
  for (const WeightRead& read : reads) {
    const DType own = read.variable.type().dtype;
    const DType wanted = size_of(read.dtype()) < size_of(own) ? read.dtype() : own;
    if (read.needs_new_copy) {
      latest[read.variable] = copies.size();
      copies.push_back({read.variable, wanted, read.node});
    }
    if (DType& dtype = copies[latest[read.variable]].dtype; dtype != wanted) dtype = own;
  }
  return copies;
}

/// The gathers, by the node that needs each first.
std::multimap<int, GatherOrder::Gather> bucketed(const std::vector<GatheredCopy>& copies) {
  // Copies for forward and for backward must not share a gather, so a variable's second copy ends a
  // round. Each round has buckets of each type.
  std::map<std::pair<int, DType>, std::vector<GatheredCopy>> kinds;
  std::map<Variable, int> rounds;
  int round = 1;
  for (const GatheredCopy& copy : copies) {
    if (rounds[copy.variable] == round) ++round;
    kinds[{rounds[copy.variable] = round, copy.dtype}].push_back(copy);
  }
  std::multimap<int, GatherOrder::Gather> gathers;
  for (const auto& [kind, alike] : kinds) {
    std::vector<int64_t> bytes;
    for (const GatheredCopy& copy : alike) bytes.push_back(copy.bytes());
    for (const auto& bucket : ShardedStorage::of(alike[0].variable)->group().buckets(bytes)) {
      GatherOrder::Gather gather{.dtype = kind.second};
      for (const int i : bucket) {
        gather.variables.push_back(alike[i].variable);
        gather.bytes += bytes[i];
      }
      gathers.emplace(alike[bucket[0]].node, std::move(gather));
    }
  }
  return gathers;
}

GatherOrder order_for(const Graph& graph, const std::vector<WeightRead>& reads, bool overlaps) {
  GatherOrder order;
  std::vector<int> first_uses;
  for (auto& [node, gather] : bucketed(copies_for(reads))) {
    first_uses.push_back(node);
    order.gathers.push_back(std::move(gather));
  }
  for (int n = 0; n < graph.size(); ++n) {
    if (!is<op::CallOut>(graph.nodes[n].op)) continue;
    const auto awaited = std::ranges::upper_bound(first_uses, n) - first_uses.begin();
    order.gathers_before.push_back(prefetch_end(order.gathers, awaited, overlaps));
  }
  return order;
}

/// Traces the gathers of an order among the nodes of a graph.
class Gatherer {
 public:
  Gatherer(const GatherOrder& order, bool overlaps) : order_(order), overlaps_(overlaps) {
    for (size_t g = 0; g < order.gathers.size(); ++g) {
      for (const Variable& variable : order.gathers[g].variables) turns_[variable].push_back(g);
    }
  }

  /// The gathered copy that a read takes.
  Tensor copy_for(const WeightRead& read) {
    std::deque<size_t>& turns = turns_[read.variable];
    Tensor& copy = copies_[read.variable];
    const bool can_start = !turns.empty() && turns.front() < limit();
    if (!copy.defined() && !can_start) refuse_other_order();
    // A program that wants more copies than the first one did keeps the copy that it has.
    if (copy.defined() && !(read.needs_new_copy && can_start && turns.front() <= started_.size()))
      return copy;
    const size_t turn = turns.front();
    turns.pop_front();
    await_first(turn + 1);
    const Variables& members = order_.gathers[turn].variables;
    return copy = gathered_[turn][std::ranges::find(members, read.variable) - members.begin()];
  }

  void prefetch() {
    start_first(std::min(prefetch_end(order_.gathers, gathered_.size(), overlaps_), limit()));
  }

  void before_call_out() {
    if (call_outs_ == order_.gathers_before.size()) refuse_other_order();
    start_first(limit());
    ++call_outs_;
  }

  void finish() {
    if (call_outs_ != order_.gathers_before.size()) refuse_other_order();
    await_first(order_.gathers.size());
  }

 private:
  [[noreturn]] static void refuse_other_order() {
    refuse("sync.shard_parameters",
           "the model reads its parameters in an order that depends on the batch's shape");
  }

  /// How many gathers may start before the graph's next call-out.
  size_t limit() const {
    return call_outs_ < order_.gathers_before.size() ? order_.gathers_before[call_outs_]
                                                     : order_.gathers.size();
  }

  /// Gathers that nothing here reads are awaited on the way, so that few are in flight.
  void start_first(size_t count) {
    while (started_.size() < count) {
      while (gathered_.size() < started_.size() &&
             started_.size() >= prefetch_end(order_.gathers, gathered_.size(), true)) {
        await_next();
      }
      const ModulePath path = path_of(started_.size());
      const auto& [variables, dtype, bytes] = order_.gathers[started_.size()];
      Tensors shards;
      std::vector<Shape> wholes;
      for (const Variable& variable : variables) {
        shards.push_back(
            cast(Trace::current()->initial(ShardedStorage::of(variable)->shard()), dtype));
        wholes.push_back(variable.type().shape);
      }
      started_.push_back(ShardedStorage::of(variables[0])->group().start_gather(shards, wholes));
    }
  }

  void await_next() {
    const ModulePath path = path_of(gathered_.size());
    gathered_.push_back(started_[gathered_.size()]());
  }

  void await_first(size_t count) {
    start_first(count);
    while (gathered_.size() < count) await_next();
  }

  ModulePath path_of(size_t gather) const {
    return ModulePath(order_.gathers[gather].variables[0].name());
  }

  const GatherOrder& order_;
  bool overlaps_;
  std::map<Variable, std::deque<size_t>> turns_;  ///< The gathers that no read has taken yet.
  std::map<Variable, Tensor> copies_;
  std::vector<std::function<Tensors()>> started_;
  std::vector<Tensors> gathered_;
  size_t call_outs_ = 0;
};

}  // namespace

std::optional<Graph> gather_shards(const Graph& source, const CompileOptions& options) {
  GatherOrder own;
  GatherOrder& order = options.gather_order ? *options.gather_order : own;
  const auto is_sharded = [](const Node& node) {
    const auto* state = op_cast<op::State>(node.op);
    return state != nullptr && ShardedStorage::of(state->variable) != nullptr;
  };
  if (order.gathers.empty() && std::ranges::none_of(source.nodes, is_sharded)) return std::nullopt;

  const Graph graph = pace_call_outs(source);
  const std::vector<WeightRead> reads =
      find_weight_reads(graph, ShardedStorage::of, options.kept_weight_bytes);
  if (order.gathers.empty()) order = order_for(graph, reads, options.overlap);

  Gatherer gatherer(order, options.overlap);
  const auto rule = [&](const Node& node, Tensors operands, std::span<const WeightRead> own_reads) {
    for (const WeightRead& read : own_reads)
      operands[read.operand] = read.operand_from(gatherer.copy_for(read));
    gatherer.prefetch();
    if (is<op::CallOut>(node.op)) gatherer.before_call_out();
    return perform(node.op, operands);
  };
  return rewrite_weight_reads(graph, reads, rule, [&] { gatherer.finish(); });
}

}  // namespace tutti

#include "dist/sharding.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// A concatenation, unlike a pad, lets the tensor be computed in place.
Tensor flat_with_zeros(const Tensor& x, int64_t length) {
  const int64_t spare = length - x.count();
  return spare == 0 ? flatten(x) : concat({flatten(x), zeros({x.dtype(), {spare}})});
}

Tensor side_by_side(const Tensors& parts, int axis) {
  return parts.size() == 1 ? parts[0] : concat(parts, axis);
}

}  // namespace

Shape Sharding::shard_shape(const Shape& whole) const {
  constexpr int64_t kEnoughRows = 16;
  const int ranks = ranks_.size();
  if (whole.size() < 2 || (whole[0] % ranks != 0 && whole[0] < kEnoughRows * ranks))
    return {ceil_div(element_count(whole), ranks)};
  Shape shape = whole;
  shape[0] = ceil_div(whole[0], ranks);
  return shape;
}

ShardRange Sharding::own_range(const TensorType& whole) const {
  const int64_t size = element_count(shard_shape(whole.shape));
  const int64_t first = size * ranks_.rank();
  return {whole, first, std::clamp<int64_t>(whole.count() - first, 0, size)};
}

Variable Sharding::make_shard(const Variable& whole) const {
  const TensorType& type = whole.type();
  Variable shard(whole.name(), {type.dtype, shard_shape(type.shape)}, whole.backend());
  shard.set_shard_range(own_range(type));
  return shard;
}

Tensor Sharding::own_shard(const Tensor& whole) const {
  const ShardRange range = own_range(whole.type());
  const Shape shape = shard_shape(whole.shape());
  const Tensor own = slice(flatten(whole), 0, range.first, range.first + range.count);
  return reshape(flat_with_zeros(own, element_count(shape)), shape);
}

std::vector<std::vector<int>> Sharding::buckets(const std::vector<int64_t>& bytes) const {
  // From this size on, a message of its own costs less than two more copies.
  // The cap keeps a rank's memory from growing with the number of ranks.
  const int64_t large = std::min((int64_t{256} << 10) * ranks_.size(), int64_t{8} << 20);
  std::vector<std::vector<int>> all;
  std::optional<size_t> open;
  int64_t filled = 0;
  for (int i = 0; i < std::ssize(bytes); ++i) {
    if (bytes[i] >= large) {
      all.push_back({i});
      continue;
    }
    if (!open || filled + bytes[i] > 4 * large) {
      open = all.size();
      all.emplace_back();
      filled = 0;
    }
    all[*open].push_back(i);
    filled += bytes[i];
  }
  return all;
}

std::function<Tensors()> Sharding::start_gather(const Tensors& shards,
                                                std::vector<Shape> wholes) const {
  Tensors flat;
  for (const Tensor& shard : shards) flat.push_back(flatten(shard));
  return [this, pending = tutti::all_gather(ranks_, unsqueeze(side_by_side(flat, 0), 0)),
          shapes = std::move(wholes)]() mutable {
    const Tensor rows = pending.wait();
    Tensors gathered;
    int64_t begin = 0;
    for (const Shape& shape : shapes) {
      const int64_t end = begin + element_count(shard_shape(shape));
      const Tensor padded = flatten(slice(rows, 1, begin, end));
      gathered.push_back(reshape(slice(padded, 0, 0, element_count(shape)), shape));
      begin = end;
    }
    return gathered;
  };
}

Tensors Sharding::all_gather(const Tensors& shards, const std::vector<Shape>& wholes) const {
  std::vector<int64_t> bytes;
  for (const Tensor& shard : shards)
    bytes.push_back(static_cast<int64_t>(shard.type().bytes()) * ranks_.size());
  Tensors gathered(shards.size());
  for (const std::vector<int>& bucket : buckets(bytes)) {
    Tensors own;
    std::vector<Shape> shapes;
    for (const int i : bucket) {
      own.push_back(shards[i]);
      shapes.push_back(wholes[i]);
    }
    const Tensors results = start_gather(own, shapes)();
    for (size_t i = 0; i < bucket.size(); ++i) gathered[bucket[i]] = results[i];
  }
  return gathered;
}

void Sharding::reduce_scatter(const Tensors& wholes, const Codec& codec,
                              const std::function<void(size_t, const Tensor&)>& take) const {
  const int ranks = ranks_.size();
  std::vector<int64_t> bytes;
  for (const Tensor& whole : wholes) bytes.push_back(static_cast<int64_t>(whole.type().bytes()));
  std::vector<std::vector<int>> all = buckets(bytes);
  std::ranges::sort(all, {}, [](const std::vector<int>& bucket) { return bucket.back(); });
  for (size_t number = 0; number < all.size(); ++number) {
    const ModulePath path(fmt::format("bucket {}", number));
    Tensors columns;
    int64_t width = 0;
    for (const int i : all[number]) {
      const int64_t size = element_count(shard_shape(wholes[i].shape()));
      columns.push_back(reshape(flat_with_zeros(wholes[i], size * ranks), {ranks, size}));
      width += size;
    }
    if (const int64_t spare =
            round_up(width, ceil_div(codec.length_multiple(ranks), ranks)) - width)
      columns.push_back(zeros({DType::float32, {ranks, spare}}));
    const Tensor sums = codec.sum_shard(ranks_, flatten(side_by_side(columns, 1)));
    int64_t begin = 0;
    for (const int i : all[number]) {
      const Shape shape = shard_shape(wholes[i].shape());
      take(i, reshape(slice(sums, 0, begin, begin + element_count(shape)), shape));
      begin += element_count(shape);
    }
  }
}

Tensor Sharding::sum_of_shards(const Tensor& shard, const TensorType& whole) const {
  const Tensor own = sum(slice(flatten(shard), 0, 0, own_range(whole).count));
  return reshape(all_reduce(ranks_, own).wait(), Shape(whole.rank(), 1));
}

Tensors Sharding::on_shards(const Function& function, const TensorType& whole,
                            const Tensors& shards, const Tensors& scalars) const {
  Tensors arguments = shards;
  TensorTypes types(shards.size(), whole);
  for (const Tensor& scalar : scalars) types.push_back(arguments.emplace_back(scalar).type());
  const Graph graph = trace(function, types);

  std::vector<bool> is_shard;
  for (const Node& node : graph.nodes) {
    const auto* input = op_cast<op::Input>(node.op);
    const auto reads_shard = [&](Value x) -> bool { return is_shard[x.node]; };
    is_shard.push_back(input != nullptr
                           ? input->index < std::ssize(shards)
                           : is<op::Map>(node.op) && std::ranges::any_of(node.inputs, reads_shard));
  }
  const auto as_shard = [&](Value value, const Tensor& x) {
    if (is_shard[value.node]) return x;
    if (graph.type(graph.viewed(value)).count() > 1) return own_shard(x);
    Trace& open = *Trace::current();
    return broadcast_to(flatten(open.tensor(open.graph().viewed(open.value(x)))),
                        shard_shape(whole.shape));
  };
  std::map<Value, Tensor> gathered;
  Tensors results = replay(graph, arguments, [&](const Node& node, Tensors operands) -> Tensors {
    if (node.op == Op(op::Reduce{Reduction::sum, all_axes(whole.rank())}) &&
        is_shard[node.inputs[0].node])
      return {sum_of_shards(operands[0], whole)};
    for (size_t i = 0; i < operands.size(); ++i) {
      const Value input = node.inputs[i];
      if (is_shard[&node - graph.nodes.data()]) {
        operands[i] = as_shard(input, operands[i]);
      } else if (is_shard[input.node]) {
        if (!gathered.contains(input))
          gathered[input] = start_gather({operands[i]}, {whole.shape})()[0];
        operands[i] = gathered[input];
      }
    }
    return perform(node.op, operands);
  });
  for (size_t i = 0; i < results.size(); ++i) results[i] = as_shard(graph.outputs[i], results[i]);
  return results;
}

bool has_shards(const Variables& variables) {
  return std::ranges::any_of(stored_of(variables),
                             [](const Variable& own) { return own.shard_range().has_value(); });
}

Variables unsharded_parts(const Variable& variable) {
  const bool is_encoded = variable.storage() != nullptr && ShardedStorage::of(variable) == nullptr;
  return is_encoded ? variable.storage()->parts() : Variables{variable};
}

void shard_parameters(const Variables& parameters,
                      const std::shared_ptr<const Sharding>& sharding) {
  for (const Variable& parameter : parameters) {
    for (const Variable& part : unsharded_parts(parameter)) {
      const bool is_cut = sharding && (parameter.is_frozen() || !parameter.has_sparse_gradient());
      part.set_storage(is_cut
                           ? std::make_shared<ShardedStorage>(sharding->make_shard(part), sharding)
                           : nullptr);
      for (const Variable& held : part.stored()) held.set_frozen(parameter.is_frozen());
    }
  }
}

}  // namespace tutti

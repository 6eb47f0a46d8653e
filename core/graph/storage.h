#pragma once

// Ways for a variable to be held by other variables: in shards (FSDP), or in fewer bits. A trace
// still reads it whole, and the compiler rebuilds it at each use.

#include "core/base/error.h"
#include "core/graph/variable.h"

namespace tutti {

class Storage {
 public:
  virtual ~Storage() = default;

  const Variables& parts() const { return parts_; }
  /// Gives each part its source, from that of the whole.
  virtual void load(const LazyTensor& whole) const = 0;
  [[noreturn]] void refuse_access(const std::string& name) const {
    throw Error("'" + name + "' is " + description() + ", so only a compiled function can read it");
  }

 protected:
  explicit Storage(Variables parts) : parts_(std::move(parts)) {}
  virtual std::string description() const = 0;

 private:
  Variables parts_;
};

/// The ranks that hold the shards of some variables, as the compiler sees them.
class ShardGroup {
 public:
  virtual ~ShardGroup() = default;

  /// Cuts a sequence of tensors of so many bytes into those that share a collective, in the order
  /// of their first members.
  virtual std::vector<std::vector<int>> buckets(const std::vector<int64_t>& bytes) const = 0;
  /// Traces the start of one all-gather of shards of one element type. The function traces the
  /// wait, and gives tensors of the given shapes.
  virtual std::function<Tensors()> start_gather(const Tensors& shards,
                                                std::vector<Shape> wholes) const = 0;
};

class ShardedStorage final : public Storage {
 public:
  ShardedStorage(Variable shard, std::shared_ptr<const ShardGroup> group)
      : Storage({std::move(shard)}), group_(std::move(group)) {}

  static const ShardedStorage* of(const Variable& variable) {
    return dynamic_cast<const ShardedStorage*>(variable.storage());
  }
  const Variable& shard() const { return parts()[0]; }
  const ShardGroup& group() const { return *group_; }

  void load(const LazyTensor& whole) const override {
    shard().load(whole.part(shard().shard_range().value().first, shard().type().shape));
  }

 private:
  std::string description() const override { return "sharded over the ranks"; }

  std::shared_ptr<const ShardGroup> group_;
};

}  // namespace tutti

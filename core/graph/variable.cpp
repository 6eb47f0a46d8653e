#include "core/graph/variable.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>
#include "core/base/error.h"
#include "core/graph/storage.h"
#include "core/graph/trace.h"

namespace tutti {

struct Variable::Body {
  std::string name;
  TensorType type;
  Backend* backend;
  Sharing sharing;
  LazyTensor source;  ///< Until there is data.
  Tensor data;
  std::shared_ptr<const Storage> storage;
  std::optional<ShardRange> shard_range;
  bool is_frozen = false;
  bool has_sparse_gradient = false;
  bool was_assigned = false;
  WeightLayout weight_layout = WeightLayout::none;
};

Variable::Variable(std::string name, TensorType type, Backend& backend, Sharing sharing)
    : body_(std::make_shared<Body>(Body{std::move(name), type, &backend, sharing})) {
  std::ignore = type.bytes();  // It refuses an invalid shape.
  body_->source = LazyTensor::zeros(std::move(type));
}

Variable Variable::like(std::string name, Sharing sharing) const {
  Variable other(std::move(name), type(), backend(), sharing);
  other.set_shard_range(shard_range());
  return other;
}

Variable::Body& Variable::body() const {
  if (!body_) throw Error("an undefined variable was used");
  return *body_;
}

const std::string& Variable::name() const { return body().name; }
void Variable::rename(std::string name) const { body().name = std::move(name); }
Sharing Variable::sharing() const { return body().sharing; }
void Variable::set_sharing(Sharing sharing) const { body().sharing = sharing; }
bool Variable::is_frozen() const { return body().is_frozen; }
void Variable::set_frozen(bool frozen) const { body().is_frozen = frozen; }
bool Variable::has_sparse_gradient() const { return body().has_sparse_gradient; }
void Variable::set_sparse_gradient(bool sparse) const { body().has_sparse_gradient = sparse; }
WeightLayout Variable::weight_layout() const { return body().weight_layout; }
void Variable::set_weight_layout(WeightLayout layout) const { body().weight_layout = layout; }
bool Variable::was_assigned() const { return body().was_assigned; }
const TensorType& Variable::type() const { return body().type; }
Backend& Variable::backend() const { return *body().backend; }
bool Variable::has_memory() const { return body().data.defined(); }
const Storage* Variable::storage() const { return body().storage.get(); }
const std::optional<ShardRange>& Variable::shard_range() const { return body().shard_range; }
void Variable::set_shard_range(std::optional<ShardRange> range) const {
  body().shard_range = std::move(range);
}

const Tensor& Variable::data() const {
  Body& own = body();
  if (own.data.defined()) return own.data;
  if (own.storage) own.storage->refuse_access(own.name);
  const Tensor memory = Tensor::empty(own.type, *own.backend);
  own.source.cast(own.type.dtype).copy_to(memory);
  own.source = {};
  return own.data = memory;
}

void Variable::move_to(Backend& backend) const {
  Body& own = body();
  if (own.data.defined()) own.data = own.data.to(backend);
  own.backend = &backend;
  for (const Variable& part : own.storage ? own.storage->parts() : Variables())
    part.move_to(backend);
}

void Variable::load(LazyTensor source) const {
  Body& own = body();
  if (source.shape() != own.type.shape) {
    throw Error(fmt::format("cannot assign {} to '{}', which is {}", to_string(source.type()),
                            own.name, to_string(own.type)));
  }
  if (own.storage) own.storage->load(source);
  own.source = std::move(source);
  own.data = {};
}

LazyTensor Variable::lazy() const {
  const Body& own = body();
  if (own.data.defined()) return own.data;
  if (!own.source.defined()) own.storage->refuse_access(own.name);
  return own.source;
}

void Variable::swap_data(const Variable& other) const {
  std::swap(body().data, other.body().data);
  std::swap(body().source, other.body().source);
}

void Variable::materialize() const {
  if (storage() == nullptr) {
    data();
    return;
  }
  for (const Variable& part : storage()->parts()) part.materialize();
  body().source = {};
}

// Once a storage has been filled the value is in it alone, so it goes with it.
void Variable::set_storage(std::shared_ptr<const Storage> storage) const {
  Body& own = body();
  if (!storage && !own.storage) return;
  const bool is_known = own.data.defined() || own.source.defined();
  LazyTensor value = is_known ? lazy() : LazyTensor::zeros(own.type);
  own.storage = std::move(storage);
  load(std::move(value));
}

Variables Variable::stored() const {
  return storage() == nullptr ? Variables{*this} : stored_of(storage()->parts());
}

Variables stored_of(const Variables& variables) {
  Variables leaves;
  for (const Variable& variable : variables)
    std::ranges::copy(variable.stored(), std::back_inserter(leaves));
  return leaves;
}

Tensor Variable::value() const {
  Trace* trace = Trace::current();
  return trace != nullptr ? trace->read(*this) : data();
}

void Variable::assign(const Tensor& value) const {
  if (value.type() != type()) {
    throw Error(fmt::format("cannot assign {} to '{}', which is {}", to_string(value.type()),
                            name(), to_string(type())));
  }
  if (Trace* trace = Trace::current()) {
    trace->write(*this, value);
  } else {
    data().copy_from(value);
    body().was_assigned = true;
  }
}

}  // namespace tutti

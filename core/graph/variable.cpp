#include "core/graph/variable.h"

#include <fmt/core.h>

#include <cstring>

#include "core/base/error.h"
#include "core/graph/trace.h"

namespace tutti {

struct Variable::Body {
  std::string name;
  Tensor data;
  Sharing sharing;
  bool is_frozen = false;
  bool has_sparse_gradient = false;
  bool was_assigned = false;
  WeightLayout weight_layout = WeightLayout::none;
};

Variable::Variable(std::string name, TensorType type, Backend& backend, Sharing sharing) {
  const Tensor zeros = Tensor::empty(std::move(type));
  std::memset(zeros.data(), 0, zeros.type().bytes());
  body_ = std::make_shared<Body>(Body{std::move(name), zeros.to(backend), sharing});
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
const Tensor& Variable::data() const { return body().data; }
void Variable::move_to(Backend& backend) const { body().data = data().to(backend); }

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

#include "autograd/module.h"

#include <fmt/core.h>

#include <algorithm>

#include <utility>
#include "autograd/initial_value.h"
#include "autograd/model_source.h"
#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

std::string joined(const std::string& prefix, const std::string& name) {
  return prefix.empty() || name.empty() ? prefix + name : prefix + "." + name;
}

/// Thrown to unwind the forward pass once the last module of `call_up_to` has run. No error handler
/// may catch it.
struct CallEnded {
  Tensors outputs;
};

}  // namespace

Tensor Module::operator()(const Tensor& x) {
  const Tensors outputs = call({x});
  if (outputs.size() != 1)
    refuse("module", fmt::format("it has {} outputs; use call()", outputs.size()));
  return outputs[0];
}

Tensors Module::call(const Tensors& inputs) {
  if (!initialized_) initialize_where(0, [](const Variable& own) { return !own.was_assigned(); });
  const ModulePath scope(path_);
  if (ends_call_) throw CallEnded{forward_all(inputs)};
  return forward_all(inputs);
}

Tensors Module::call_up_to(Module& last, const Tensors& inputs) {
  const auto reset = [](Module* module) { module->ends_call_ = false; };
  const std::unique_ptr<Module, decltype(reset)> marked(&last, reset);
  last.ends_call_ = true;
  try {
    call(inputs);
  } catch (CallEnded& end) {
    return std::move(end.outputs);
  }
  return {};
}

void Module::run_child(Module& child, const std::function<Tensors()>& run) {
  const bool is_last = std::exchange(child.ends_call_, false);
  Tensors outputs = run();
  if (is_last) throw CallEnded{std::move(outputs)};
}

const ModelSource& Module::source() const {
  static const ModelSource kNone;
  return kNone;
}

Tensor Module::forward(const Tensor& /*x*/) {
  refuse("module", "it overrides neither forward nor forward_all");
}

Tensors Module::forward_all(const Tensors& inputs) {
  if (inputs.size() != 1)
    refuse("module", fmt::format("it takes one input, not {}", inputs.size()));
  return {forward(inputs[0])};
}

template <typename Self>
std::vector<Self*> Module::tree(Self& root) {
  std::vector<Self*> modules;
  for (std::vector<Self*> open{&root}; !open.empty();) {
    modules.push_back(open.back());
    open.pop_back();
    const auto& children = modules.back()->children_;
    for (auto child = children.rbegin(); child != children.rend(); ++child)
      open.push_back(child->get());
  }
  return modules;
}

std::vector<Module*> Module::modules() { return tree(*this); }

Variables Module::collect(bool parameters) const {
  Variables variables;
  for (const Module* module : tree(*this)) {
    for (const Slot& slot : module->slots_) {
      if (slot.is_parameter == parameters) variables.push_back(slot.variable);
    }
  }
  return variables;
}

Variables Module::parameters() const { return collect(true); }
Variables Module::buffers() const { return collect(false); }

Variables Module::state() const {
  Variables variables = parameters();
  std::ranges::copy(buffers(), std::back_inserter(variables));
  return variables;
}

void Module::initialize(int64_t seed) {
  initialize_where(seed, [](const Variable&) { return true; });
}

void Module::initialize_where(int64_t seed, bool (*is_chosen)(const Variable&)) {
  for (Module* module : tree(*this)) {
    module->initialized_ = true;
    for (const auto& [variable, initializer, is_parameter, pretrained] : module->slots_) {
      if (!is_chosen(variable)) continue;
      if (pretrained.defined()) {
        variable.load(pretrained);
        continue;
      }
      const ModulePath site(variable.name());
      if (!initializer) refuse("module", "it has no initialiser");
      LazyTensor value = initial_value(initializer, variable.type(), variable.name(), seed);
      if (value.dtype() != variable.type().dtype) {
        refuse("module", fmt::format("its initialiser gives {}, not {}", to_string(value.type()),
                                     to_string(variable.type())));
      }
      variable.load(std::move(value));
    }
  }
}

void Module::move_to(Backend& backend) const {
  for (const Variable& variable : state()) variable.move_to(backend);
}

std::string Module::claim(const std::string& name) {
  if (name.empty() || std::ranges::find(names_, name) != names_.end()) {
    throw Error(fmt::format("each member of a module needs a name of its own, unlike '{}'", name));
  }
  return joined(path_, names_.emplace_back(name));
}

Variable Module::parameter(const std::string& name, Shape shape, Initializer initializer) {
  const Variable variable(claim(name), {DType::float32, std::move(shape)});
  slots_.push_back({variable, std::move(initializer), true});
  return variable;
}

Variable Module::pretrained(const std::string& name, LazyTensor value) {
  Variable variable = parameter(name, value.shape(), nullptr);
  slots_.back().pretrained = std::move(value);
  return variable;
}

Variable Module::buffer(const std::string& name, TensorType type, Initializer initializer,
                        Sharing sharing) {
  const Variable variable(claim(name), std::move(type), cpu_backend(), sharing);
  slots_.push_back({variable, std::move(initializer), false});
  return variable;
}

Module& Module::add(const std::string& name, std::unique_ptr<Module> child) {
  if (!child) throw Error(fmt::format("the module '{}' is null", name));
  const std::string prefix = claim(name);
  for (Module* module : tree(*child)) {
    module->path_ = joined(prefix, module->path_);
    for (const Slot& slot : module->slots_)
      slot.variable.rename(joined(prefix, slot.variable.name()));
  }
  return adopt(std::move(child));
}

Module& Module::adopt(std::unique_ptr<Module> child) {
  return *children_.emplace_back(std::move(child));
}

void Module::remove_state(const std::function<bool(const Variable&)>& is_removed) {
  for (Module* module : tree(*this))
    std::erase_if(module->slots_, [&](const Slot& slot) { return is_removed(slot.variable); });
}

}  // namespace tutti

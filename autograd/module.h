#pragma once

// The base class of every layer and model, the counterpart of `torch.nn.Module`.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/graph/tensor.h"
#include "core/graph/variable.h"

#pragma GCC visibility push(default)
namespace tutti {

class ModelSource;

/// Gives a variable its first value. It may use the random ops.
using Initializer = std::function<Tensor(const TensorType&)>;

/// A function with named state, and a tree of child modules. Names join with dots, as PyTorch's
/// do: "layer1.conv.weight".
///
///     class Block : public Module {
///       Linear& up_ = add<Linear>("up", 64, 256);
///       Linear& down_ = add<Linear>("down", 256, 64);
///       Tensor forward(const Tensor& x) override { return x + down_(relu(up_(x))); }
///     };
class Module {
 public:
  Module() = default;
  virtual ~Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// The first call gives any state that was neither initialised nor assigned its value for seed 0.
  Tensor operator()(const Tensor& x);
  Tensors call(const Tensors& inputs);
  /// Runs only until `last`, a module below this one, has run, and gives that one's outputs. Empty
  /// if it never runs.
  Tensors call_up_to(Module& last, const Tensors& inputs);

  /// The names by which data fields and an exported model know the inputs and outputs.
  virtual std::vector<std::string> input_names() const { return {"input"}; }
  virtual std::vector<std::string> output_names() const { return {"output"}; }

  /// If axis 1 of the inputs is a sequence that may have any length, the longest that it may be.
  virtual std::optional<int64_t> longest_sequence() const { return std::nullopt; }
  /// The types, for one sample, of a recurrent model's hidden state at the end of a sequence. Given
  /// those as further inputs, it starts from them, not from zeros, and appends them to its outputs.
  virtual TensorTypes memory_types() const { return {}; }

  /// Whether its output at a place of a sequence is known not to depend on later inputs.
  virtual bool is_causal() const { return false; }
  /// The file that the model was read from, if any.
  virtual const ModelSource& source() const;
  /// The state that starts afresh in fine-tuning, so that no file of pretrained weights need have
  /// it.
  virtual Variables fresh_state() const { return {}; }
  /// Calls `work` with an equivalent model that has no LoRA adapters, for export.
  virtual void with_adapters_merged(const std::function<void(Module&)>& work) { work(*this); }

  const std::string& path() const { return path_; }
  /// This module and all below it, parents first.
  std::vector<Module*> modules();
  /// The trainable parameters, in this module and all below it.
  Variables parameters() const;
  /// The rest of the state, such as running statistics.
  Variables buffers() const;
  /// The parameters, then the buffers.
  Variables state() const;

  /// Sets all the state from its initialisers. A variable's value depends on its name and the
  /// seed alone, and is computed when it is first needed.
  void initialize(int64_t seed);
  void move_to(Backend& backend) const;

 protected:
  /// Override this for one input and one output, or else `forward_all`.
  virtual Tensor forward(const Tensor& x);
  virtual Tensors forward_all(const Tensors& inputs);

  Variable parameter(const std::string& name, Shape shape, Initializer initializer);
  /// One that starts as a pretrained tensor, which is read when it is needed.
  Variable pretrained(const std::string& name, LazyTensor value);
  Variable buffer(const std::string& name, TensorType type, Initializer initializer,
                  Sharing sharing);

  Module& add(const std::string& name, std::unique_ptr<Module> child);
  template <typename Child, typename... Arguments>
  Child& add(const std::string& name, Arguments&&... arguments) {
    return static_cast<Child&>(
        add(name, std::make_unique<Child>(std::forward<Arguments>(arguments)...)));
  }
  /// For a parent that runs a child by other means than `call`. If the child is the last of a
  /// `call_up_to`, that gives what `run` returns.
  static void run_child(Module& child, const std::function<Tensors()>& run);
  /// Takes a child whose names stay as they are.
  Module& adopt(std::unique_ptr<Module> child);
  /// Removes variables from the state of this module and all below it.
  void remove_state(const std::function<bool(const Variable&)>& is_removed);
  const std::vector<std::unique_ptr<Module>>& children() const { return children_; }

 private:
  struct Slot {
    Variable variable;
    Initializer initializer;
    bool is_parameter;
    LazyTensor pretrained;  ///< In place of an initialiser.
  };

  std::string claim(const std::string& name);
  /// The module and all below it, parents first.
  template <typename Self>
  static std::vector<Self*> tree(Self& root);
  Variables collect(bool parameters) const;
  void initialize_where(int64_t seed, bool (*is_chosen)(const Variable&));

  std::string path_;
  std::vector<std::string> names_;
  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<Module>> children_;
  bool initialized_ = false;
  bool ends_call_ = false;  ///< During `call_up_to`.
};

}  // namespace tutti
#pragma GCC visibility pop

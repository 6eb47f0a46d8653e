#pragma once

// Compiles and runs graphs. `Compiled` is the just-in-time entry point, like `torch.compile` or
// `jax.jit`.

#include <map>
#include <memory>

#include "core/compile/options.h"
#include "core/graph/context.h"
#include "core/graph/function.h"

#pragma GCC visibility push(default)
namespace tutti {

struct Executable;
struct Graph;

/// Scratch memory for programs that never run at the same time. It is as large as the largest of
/// them needs, and is allocated when first used.
class Arena {
 public:
  explicit Arena(Backend& backend) : backend_(&backend) {}

  Backend& backend() const { return *backend_; }
  size_t size() const { return size_; }
  void reserve(size_t bytes);
  /// Frees the memory until it is next used.
  void release();
  std::byte* data();

 private:
  Backend* backend_;
  Memory memory_;
  size_t size_ = 0;
};

/// A graph compiled for one back end: a list of kernels, and a place for every value.
class Program {
 public:
  Program(Graph graph, std::shared_ptr<Arena> arena, const CompileOptions& options = {});
  Program(Graph graph, Backend& backend, const CompileOptions& options = {});
  Program(Program&&) noexcept;
  Program& operator=(Program&&) noexcept;
  ~Program();

  /// Enqueues the program on its back end's stream, updating the variables that it assigns.
  /// The outputs belong to the program: the next run overwrites them.
  const Tensors& run(const Tensors& inputs = {});

  /// A program without arguments can also run in phases, so that its call-outs are in flight during
  /// other work. Each phase but the last ends where it would have to await one. Run them all, in
  /// order, and let no other program use the arena meanwhile.
  int phase_count() const;
  void run_phase(int phase);

  /// The graph after all passes, in the order in which it runs.
  const Graph& graph() const;
  const Executable& executable() const;
  size_t arena_bytes() const;
  size_t kernel_count() const;

 private:
  class Body;
  std::unique_ptr<Body> body_;
};

/// A function that is traced and compiled once for each combination of argument types and
/// `TraceContext::Key`, which includes the `TrainingMode`. If it draws random numbers, it must make
/// its own `RandomKey`.
class Compiled {
 public:
  Compiled(Function function, std::shared_ptr<Arena> arena, const CompileOptions& options = {});
  explicit Compiled(Function function, Backend& backend = cpu_backend(),
                    const CompileOptions& options = {});

  Program& program(const TensorTypes& arguments);
  Program& program_for(const Tensors& arguments);
  /// The results are overwritten by the next call with the same types. Given traced values, it
  /// becomes part of the function that is being traced.
  const Tensors& operator()(const Tensors& arguments);

 private:
  Function function_;
  std::shared_ptr<Arena> arena_;
  CompileOptions options_;
  std::map<std::pair<TraceContext::Key, TensorTypes>, Program> programs_;
  Program* latest_ = nullptr;
  TraceContext::Key latest_key_;
  Tensors traced_results_;
};

}  // namespace tutti
#pragma GCC visibility pop

#include "tests/cuda/simulator/host_kernels.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstring>

#include "core/backends/cuda/disk_cache.h"
#include "core/base/error.h"
#include "tests/cuda/simulator/host_block.h"
#include "tests/scratch_folder.h"

namespace tutti::cuda {
namespace {

using boost::context::fiber;
using Meeting = HostBlock::Meeting;

/// The bytes of a shared library.
std::string compile(const std::string& source) {
  const ScratchFolder folder;
  const std::string input = folder.write("kernels.cpp", source);
  const std::string output = folder / "kernels.so";
  const std::vector<const char*> command{TUTTI_COMPILER,
                                         "-std=c++20",
                                         "-w",
                                         "-shared",
                                         "-fPIC",
                                         "-pipe",
                                         "-Wl,-Bsymbolic",
                                         "-fsanitize=alignment",
                                         "-fsanitize-undefined-trap-on-error",
                                         "-I",
                                         TUTTI_SOURCE_DIR,
                                         input.c_str(),
                                         "-o",
                                         output.c_str(),
                                         nullptr};
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, command[0], nullptr, nullptr, const_cast<char**>(command.data()),
                  environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw Error("the kernels do not compile for the host");
  }
  return folder.read("kernels.so");
}

std::string host_prelude() {
  std::ifstream file(TUTTI_SOURCE_DIR "/tests/cuda/simulator/host_prelude.cuh");
  return {std::istreambuf_iterator<char>(file), {}};
}

struct Thread {
  fiber self;
  fiber scheduler;
  std::optional<Meeting> waits_for;
};

thread_local Thread* running = nullptr;

void meet(Meeting meeting) {
  Thread& thread = *running;
  thread.waits_for = meeting;
  thread.scheduler = std::move(thread.scheduler).resume();
}

/// Resumes each thread in turn, and returns what all of them then wait for. Nothing: they are done.
template <typename Resume>
std::optional<Meeting> advance(int64_t count, bool in_reverse, const Resume& resume) {
  std::optional<Meeting> first;
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<Meeting> next = resume(in_reverse ? count - 1 - i : i);
    if (i == 0) first = next;
    if (next != first) throw Error("some threads miss a barrier or a shuffle that others reach");
  }
  return first;
}

void run_block(HostBlock& block, const std::function<void()>& kernel, bool in_reverse) {
  thread_local boost::context::pooled_fixedsize_stack stacks(size_t{64} << 10);
  std::memset(block.shared_memory, 0xff, block.shared_bytes);
  std::vector<Thread> threads(kThreads);
  for (Thread& thread : threads) {
    thread.self = fiber(std::allocator_arg, stacks, [&](fiber&& scheduler) {
      thread.scheduler = std::move(scheduler);
      kernel();
      thread.waits_for.reset();
      return std::move(thread.scheduler);
    });
  }
  const auto run_warp = [&](int64_t warp) {
    const auto run_thread = [&](int64_t lane) {
      block.thread.x = static_cast<unsigned>((warp * kWarp) + lane);
      running = &threads[block.thread.x];
      running->self = std::move(running->self).resume();
      return running->waits_for;
    };
    std::optional<Meeting> meeting = Meeting::warp;
    while (meeting == Meeting::warp) meeting = advance(kWarp, in_reverse, run_thread);
    return meeting;
  };
  while (advance(kThreads / kWarp, in_reverse, run_warp)) {
  }
}

}  // namespace

void HostKernels::compile_new_kernels() {
  std::string source = prelude();
  std::vector<std::string> names;
  for (const auto& [name, text] : sources_) {
    if (entries_.contains(name)) continue;
    names.push_back(name);
    source += fmt::format(
        "{0}extern \"C\" bool call_{1}(void** a, size_t n) {{ return call_with({1}, a, n); }}\n",
        text, name);
  }
  source = host_prelude() + (tamper_ ? tamper_(source) : source) +
           "extern \"C\" HostBlock* shared_block() {\n"
           "  host_block.shared_memory = scratch;\n"
           "  host_block.shared_bytes = sizeof(scratch);\n"
           "  return &host_block;\n"
           "}\n";

  const ScratchFolder folder;
  const std::string path = folder.write(
      "kernels.so", DiskCache(TUTTI_KERNEL_CACHE).fetch(source, [&] { return compile(source); }));
  void* loaded = dlopen(path.c_str(), RTLD_NOW);
  if (loaded == nullptr) throw Error(dlerror());
  const std::shared_ptr<void> library(loaded, dlclose);
  HostBlock* block = reinterpret_cast<HostBlock* (*)()>(dlsym(loaded, "shared_block"))();
  block->meet = meet;
  for (const std::string& name : names) {
    entries_[name] = {
        library, block,
        reinterpret_cast<decltype(Entry::call)>(dlsym(loaded, ("call_" + name).c_str()))};
  }
}

void HostKernels::run(const std::string& name, int64_t blocks, std::span<void*> arguments,
                      bool in_reverse) {
  if (!entries_.contains(name)) compile_new_kernels();
  const Entry& entry = entries_.at(name);
  bool fits = true;
  for (int64_t i = 0; i < blocks; ++i) {
    entry.block->block.x = static_cast<unsigned>(in_reverse ? blocks - 1 - i : i);
    run_block(
        *entry.block, [&] { fits = entry.call(arguments.data(), arguments.size()); }, in_reverse);
  }
  if (!fits) throw Error(fmt::format("{} does not take {} arguments", name, arguments.size()));
}

}  // namespace tutti::cuda

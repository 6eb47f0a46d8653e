#include "train/state/relay.h"

#include <fmt/format.h>

#include <algorithm>

#include <cstring>
#include "dist/agreement.h"
#include "dist/collectives.h"
#include "io/files/tensor_file.h"

namespace tutti {
namespace {

using RangesByName = std::map<std::string, std::vector<HeldRange>>;

/// Checks the ranges against the tensors' types, and clears their variables.
RangesByName prepare_ranges(const std::vector<HeldRange>& ranges, const Facts& types,
                            const std::string& origin) {
  RangesByName wanted;
  for (const HeldRange& range : ranges) {
    const auto type = types.find(range.name);
    if (type == types.end() && range.may_be_absent) continue;
    if (type == types.end()) throw InputError(fmt::format("{} has no '{}'", origin, range.name));
    if (type->second != to_string(range.whole)) {
      throw InputError(fmt::format("'{}' is {} in {}, but {} here", range.name, type->second,
                                   origin, to_string(range.whole)));
    }
    range.variable.load(LazyTensor::zeros(range.variable.type()));
    wanted[range.name].push_back(range);
  }
  return wanted;
}

/// Takes what a range has of a tensor's elements from `first` on.
void copy_overlap(const LazyTensor& elements, int64_t first, const HeldRange& range) {
  const int64_t begin = std::max(first, range.first);
  const int64_t end = std::min(first + elements.count(), range.first + range.count);
  if (begin < end)
    elements.part(begin - first, {end - begin})
        .copy_to(range.variable.data(), range.offset + begin - range.first);
}

}  // namespace

void broadcast_stream(Communicator& communicator, int root, const Content& content,
                      const Sink& sink) {
  std::exception_ptr failure;
  const auto guarded = [&](const auto& work) {
    try {
      if (!failure) work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  };
  // An empty piece marks the end, and a rank that has failed listens on until then.
  const auto pass_on = [&](std::string_view own) {
    const std::string piece = broadcast(communicator, own, root);
    if (!piece.empty()) guarded([&] { sink(piece); });
    return !piece.empty();
  };
  if (communicator.rank() == root)
    guarded([&] {
      content([&](std::string_view own) { std::ignore = !own.empty() && pass_on(own); });
    });
  while (pass_on("")) {
  }
  together(communicator, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void deliver(Communicator& communicator, std::optional<LazyTensors> tensors,
             const std::vector<HeldRange>& ranges, const std::string& origin) {
  const bool is_local =
      std::ranges::count(all_gather(communicator, tensors ? "" : "none"), "none") == 0;
  if (!tensors) tensors.emplace();
  Facts types;
  for (const auto& [name, tensor] : *tensors) types[name] = to_string(tensor.type());
  if (!is_local) types = broadcast_facts(communicator, types);

  RangesByName wanted;
  together(communicator, [&] {
    wanted = prepare_ranges(ranges, types, origin);
    if (!is_local) return;
    for (const auto& [name, own] : wanted) {
      const LazyTensor tensor = tensors->extract(name).mapped();
      for (const HeldRange& range : own) copy_overlap(tensor, 0, range);
    }
  });
  if (is_local) return;

  for (const auto& entry : types) {
    const std::vector<HeldRange>& own = wanted[entry.first];
    int64_t received = 0;
    const auto take = [&](std::string_view bytes) {
      if (own.empty()) return;
      const size_t width = size_of(own[0].whole.dtype);
      const LazyTensor chunk({own[0].whole.dtype, {static_cast<int64_t>(bytes.size() / width)}},
                             [&](int64_t first, int64_t count, std::byte* out) {
                               std::memcpy(out, &bytes[first * width], count * width);
                             });
      for (const HeldRange& range : own) copy_overlap(chunk, received, range);
      received += chunk.count();
    };
    broadcast_stream(
        communicator, 0,
        [&](const Sink& sink) { write_elements(tensors->extract(entry.first).mapped(), sink); },
        take);
  }
}

}  // namespace tutti

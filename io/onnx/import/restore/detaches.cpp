#include "io/onnx/import/restore/detaches.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "io/onnx/import/operators.h"
#include "io/onnx/import/restore/call_arguments.h"

namespace tutti::onnx_import {
namespace {

/// Whether a reader takes the node's result in place of that of another call of the same op.
bool stands_for_two_calls(const OnnxNode& node, const NotedGraph& noted) {
  // A view of a view is also lost if it changes nothing.
  if (node.is({"Reshape", "Transpose", "Slice", "Expand", "Cast"})) return false;
  const std::string op = without_number(noted_call(&node, noted).result);
  const auto is_twin = [&](const std::string& value) {
    return !noted.survivors.contains(value) && without_number(value.substr(1)) == op;
  };
  return std::ranges::any_of(noted.index.readers_of(node.outputs[0]), [&](const Use& use) {
    return std::ranges::any_of(values_in(noted_call(use.node, noted).arguments), is_twin);
  });
}

bool is_lost_detach(const std::string& value, const NotedGraph& noted) {
  return value.starts_with("%detach") && !noted.survivors.contains(value);
}

/// `torch.tensor` detaches each literal in place, and those have no gradient to lose.
bool follows_own_detach(const OnnxNode& node, const NotedGraph& noted) {
  return std::ranges::any_of(
      values_in(noted_call(&node, noted).arguments), [&](const std::string& value) {
        return is_lost_detach(value, noted) && without_number(value) == "%detach";
      });
}

/// Whether the source gave the node this input through a `detach` that the file lacks.
bool is_detached(const Use& use, const NotedGraph& noted) {
  const AtenCall& call = noted_call(use.node, noted);
  const Names values = values_in(call.arguments);
  if (std::ranges::none_of(values, [&](const std::string& x) { return is_lost_detach(x, noted); }))
    return false;
  const std::string argument = argument_for(*use.node, use.input, call);
  if (!argument.empty()) return is_lost_detach(argument, noted);
  const std::string& value = use.node->inputs[use.input];
  const OnnxNode* maker = noted.index.maker_of(value);
  return maker != nullptr && noted_call(maker, noted).result != call.result &&
         std::ranges::count(values, "%" + value) == 0;
}

/// Without the `detach`, f(x.detach()) equals f(x), and the optimiser keeps only the first. Finds
/// the end of such an f: a node that all paths from `first` lead through, and that is two calls.
const OnnxNode* end_of_merged_calls(const OnnxNode& first, const NotedGraph& noted) {
  // Nodes are stored in topological order, so their addresses are too.
  for (std::set<const OnnxNode*> open{&first}; !open.empty();) {
    const OnnxNode* node = open.extract(open.begin()).value();
    if (open.empty() && stands_for_two_calls(*node, noted)) return node;
    for (const std::string& output : node->outputs) {
      for (const Use& use : noted.index.readers_of(output)) {
        if (!output.empty() && !use.is_inert() && !is_detached(use, noted)) open.insert(use.node);
      }
    }
  }
  return nullptr;
}

/// The results that a call was given, and that the graph still has under their names.
std::set<std::string> surviving_arguments(const OnnxNode& node, const NotedGraph& noted) {
  std::set<std::string> kept;
  for (const std::string& value : values_in(noted_call(&node, noted).arguments)) {
    if (noted.index.maker_of(value.substr(1)) != nullptr) kept.insert(value.substr(1));
  }
  return kept;
}

/// The node of an earlier call that does the first step of this node's call too, as `a - b` does
/// that of `mse_loss(a, b)`. It reads an argument that the call's own nodes do not.
const OnnxNode* borrowed_step(const OnnxNode& node, const NotedGraph& noted) {
  const auto is_own = [&](const Use& use) {
    return noted_call(use.node, noted).result == noted_call(&node, noted).result;
  };
  const std::set<std::string> arguments = surviving_arguments(node, noted);
  for (const std::string& argument : arguments) {
    const Uses& readers = noted.index.readers_of(argument);
    if (std::ranges::any_of(readers, is_own)) continue;
    for (const Use& use : readers) {
      const std::string& result = use.node->outputs[0];
      if (!use.is_inert() && std::ranges::count(node.inputs, result) > 0 &&
          !arguments.contains(result))
        return use.node;
    }
  }
  return nullptr;
}

void refuse_merged(Restorer& restorer, const OnnxNode& merged) {
  if (std::ranges::count(restorer.result().obstacles, merged.outputs[0], &Obstacle::value) > 0)
    return;
  restorer.result().obstacles.push_back(
      {merged.outputs[0],
       {},
       fmt::format("the exporter has merged '{}' with another call, and a detach() may have made "
                   "their gradients differ; {}",
                   merged.label(), kExportUnoptimised)});
}

bool passes_gradient(const OnnxNode& node, size_t input) {
  constexpr std::array<int64_t, 4> kFloats{1, 10, 11, 16};
  if (node.is({"Cast"}) && std::ranges::count(kFloats, node.attribute("to", int64_t{0})) == 0)
    return false;
  return !node.stops_gradient && find_operator(node.type) != nullptr &&
         !Use{&node, input}.is_inert() && !(node.is({"CastLike"}) && input == 1);
}

/// The parameters that a value's gradient would reach, but for those that are `seen` already.
Names parameters_behind(const std::string& last, const Restorer& restorer, const UseIndex& index,
                        std::set<std::string>& seen) {
  Names parameters;
  for (Names open{last}; !open.empty();) {
    const std::string value = std::move(open.back());
    open.pop_back();
    if (!seen.insert(value).second) continue;
    const auto finding = restorer.result().findings.find(value);
    if (finding != restorer.result().findings.end() && finding->second == Finding::parameter)
      parameters.push_back(value);
    const OnnxNode* maker = index.maker_of(value);
    if (maker == nullptr || (maker->is({"TopK"}) && value != maker->outputs[0])) continue;
    for (size_t i = 0; i < maker->inputs.size(); ++i) {
      if (passes_gradient(*maker, i)) open.push_back(maker->inputs[i]);
    }
  }
  return parameters;
}

int64_t detaches_in(std::string_view line) {
  constexpr std::string_view kCall = ".detach(";
  line = line.substr(0, line.find('#'));
  int64_t count = 0;
  for (size_t at = 0; (at = line.find(kCall, at)) != line.npos; at += kCall.size()) ++count;
  return count;
}

/// Whether it is a tensor that a call made, and no parameter, buffer, constant or size.
bool is_result_name(const std::string& value) {
  return std::ranges::none_of(std::array{"%p_", "%b_", "%c_", "%sym_size"},
                              [&](const char* start) { return value.starts_with(start); });
}

/// Its file and number.
std::string line_of(const std::string& frame) { return frame.substr(0, frame.find('\n')); }

/// For each `detach()` that the notes show, the frames that use it and those that make its input.
std::map<std::string, Names> frames_of_detaches(const std::map<const OnnxNode*, AtenCall>& calls,
                                                const UseIndex& index) {
  std::map<std::string, Names> noted;
  for (const auto& [node, call] : calls) {
    Names values = values_in(call.arguments);
    values.push_back("%" + call.result);
    for (const std::string& value : values) {
      if (without_number(value) != "%detach") continue;
      std::ranges::copy(call.frames, std::back_inserter(noted[value]));
      for (const std::string& input : node->inputs) {
        if (const OnnxNode* stop = index.maker_of(input); stop != nullptr && stop->stops_gradient)
          std::ranges::copy(calls.at(index.maker_of(stop->inputs[0])).frames,
                            std::back_inserter(noted[value]));
      }
    }
  }
  return noted;
}

/// A line in a loop makes many, which are numbered in turn. Whether a call takes one whose
/// predecessor is gone.
bool follows_unnoted_detach(const AtenCall& call, const std::map<std::string, Names>& noted) {
  constexpr std::string_view kStem = "%detach_";
  return std::ranges::any_of(values_in(call.arguments), [&](const std::string& value) {
    if (without_number(value) != "%detach" || value.size() <= kStem.size()) return false;
    const int64_t before = std::strtoll(value.c_str() + kStem.size(), nullptr, 10) - 1;
    return !noted.contains(before == 0 ? "%detach" : fmt::format("{}{}", kStem, before));
  });
}

}  // namespace

void restore_lost_detach(Restorer& restorer, OnnxNode& node, const NotedGraph& noted) {
  const bool is_marked = follows_own_detach(node, noted);
  const OnnxNode* step = borrowed_step(node, noted);
  if (step != nullptr && (is_marked || follows_own_detach(*step, noted)) &&
      surviving_arguments(node, noted) != surviving_arguments(*step, noted))
    refuse_merged(restorer, *step);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const OnnxNode* maker = noted.index.maker_of(node.inputs[i]);
    if (!is_detached({&node, i}, noted) || (step != nullptr && maker == step)) continue;
    // Where `(a - b).detach()` is followed by `a.detach() - b`, only the first leaves a note.
    if (is_marked && maker != nullptr && stands_for_two_calls(*maker, noted))
      refuse_merged(restorer, *maker);
    restorer.stop_gradient({node, i});
  }
  if (const OnnxNode* end = is_marked ? end_of_merged_calls(node, noted) : nullptr)
    refuse_merged(restorer, *end);
}

void find_unnoted_detaches(const Restorer& restorer) {
  const UseIndex index(restorer.graph());
  std::map<const OnnxNode*, AtenCall> calls{{nullptr, {}}};
  std::set<std::string> results;
  for (const OnnxNode& node : restorer.graph().nodes)
    results.insert("%" + (calls[&node] = aten_call_of(node)).result);

  const auto is_gone = [&](const std::string& value) {
    return !results.contains(value) && without_number(value) != "%detach" &&
           is_result_name(value) && index.readers_of(value.substr(1)).empty();
  };
  const auto reads_stand_in = [&](const OnnxNode& node) {
    const Names values = values_in(calls[&node].arguments);
    const auto is_trained = [&](const std::string& input) {
      const OnnxNode* maker = index.maker_of(input);
      std::set<std::string> seen;
      return maker != nullptr && calls[maker].result != calls[&node].result &&
             std::ranges::count(values, "%" + input) == 0 &&
             !parameters_behind(input, restorer, index, seen).empty();
    };
    return std::ranges::any_of(values, is_gone) && std::ranges::any_of(node.inputs, is_trained);
  };
  std::map<std::string, int64_t> unnoted;
  std::map<std::string, const OnnxNode*> suspects;
  for (const OnnxNode& node : restorer.graph().nodes) {
    for (const std::string& frame : calls[&node].frames) {
      if (detaches_in(frame) == 0) continue;
      unnoted[line_of(frame)] = detaches_in(frame);
      if (reads_stand_in(node)) suspects.emplace(line_of(frame), &node);
    }
  }
  // Each that is noted accounts for one that is written, and first on a line that lacks nothing.
  std::map<std::string, Names> noted = frames_of_detaches(calls, index);
  for (auto& [name, frames] : noted) {
    std::ranges::stable_partition(
        frames, [&](const std::string& own) { return !suspects.contains(line_of(own)); });
    const auto written = std::ranges::find_if(
        frames, [&](const std::string& own) { return unnoted[line_of(own)] > 0; });
    if (written != frames.end()) --unnoted[line_of(*written)];
  }
  for (const auto& [line, node] : suspects) {
    if (unnoted[line] == 0 && !follows_unnoted_detach(calls[node], noted)) continue;
    restorer.result().obstacles.push_back(
        {node->outputs[0],
         {},
         fmt::format("the exporter seems to have dropped a detach() from the line that calls '{}', "
                     "with the step after it; {}",
                     node->label(), kExportUnoptimised)});
  }
}

void find_marked_blocks(const Restorer& restorer) {
  const UseIndex index(restorer.graph());
  std::set<std::string> in_blocks;
  std::set<std::string> seen;
  for (const OnnxNode& node : restorer.graph().nodes) {
    const AtenCall call = aten_call_of(node);
    if (call.is_in_context) in_blocks.insert(node.outputs.begin(), node.outputs.end());
    for (size_t i = 0; i < node.inputs.size() && !call.is_in_context; ++i) {
      const std::string& value = node.inputs[i];
      if (value.empty() || !in_blocks.contains(value) || !passes_gradient(node, i)) continue;
      // A node that the optimiser has rewritten has no notes, and may belong to the block.
      if (call.result.empty()) {
        in_blocks.insert(node.outputs.begin(), node.outputs.end());
      } else if (Names reached = parameters_behind(value, restorer, index, seen);
                 !reached.empty()) {
        restorer.result().obstacles.push_back(
            {value, std::move(reached),
             fmt::format(
                 "'{}' is computed under torch.no_grad or torch.autocast, and the file does "
                 "not tell whether a gradient passes it; export with tutti.export_torch, or "
                 "with detach() in place of no_grad. If it is autocast, leave that out",
                 value)});
      }
    }
  }
}

}  // namespace tutti::onnx_import

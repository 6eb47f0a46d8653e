// Which ops a pattern leaves in the trace. test_operators.py judges the values.

#include <gtest/gtest.h>

#include <set>

#include "core/compile/rewrite.h"
#include "io/onnx/import/interpreter.h"

namespace tutti::onnx_import {
namespace {

/// The names of the ops that "y" needs, for an input "x" [2, 3, 4, 4] and a weight "w" [4].
std::multiset<std::string> ops_of(std::vector<OnnxNode> nodes) {
  OnnxModel model{
      .graph = {.inputs = {{"x"}, {"w"}}, .outputs = {{"y"}}, .nodes = std::move(nodes)},
      .opset = 17};
  for (const char* number : {"0.5", "1", "2", "3", "0.001", "1.4142135"}) {
    model.graph.initializers.push_back({number, Tensor::scalar(std::stod(number), DType::float32)});
  }
  const Graph graph =
      without_dead_nodes(trace([&](const Tensors& x) { return trace_model(model, x, {}); },
                               {{DType::float32, {2, 3, 4, 4}}, {DType::float32, {4}}}));
  std::multiset<std::string> names;
  for (const Node& node : graph.nodes) {
    if (!is_stored(node.op) && !is_view(node.op)) names.insert(name_of(node.op));
  }
  return names;
}

TEST(Patterns, LayerNormBecomesOneOp) {
  EXPECT_EQ(ops_of({{"ReduceMean", {"x"}, {"mean"}, {{"axes", Shape{-1}}}},
                    {"Sub", {"x", "mean"}, {"d"}},
                    {"Pow", {"d", "2"}, {"squares"}},
                    {"ReduceMean", {"squares"}, {"variance"}, {{"axes", Shape{-1}}}},
                    {"Add", {"variance", "0.001"}, {"sum"}},
                    {"Sqrt", {"sum"}, {"root"}},
                    {"Div", {"d", "root"}, {"normal"}},
                    {"Mul", {"normal", "w"}, {"scaled"}},
                    {"Add", {"scaled", "w"}, {"y"}}}),
            std::multiset<std::string>{"layer_norm"});
}

TEST(Patterns, RmsNormBecomesOneOp) {
  EXPECT_EQ(ops_of({{"Mul", {"x", "x"}, {"squares"}},
                    {"ReduceMean", {"squares"}, {"mean"}, {{"axes", Shape{3}}}},
                    {"Add", {"mean", "0.001"}, {"sum"}},
                    {"Sqrt", {"sum"}, {"root"}},
                    {"Div", {"1", "root"}, {"inverse"}},
                    {"Mul", {"x", "inverse"}, {"normal"}},
                    {"Mul", {"w", "normal"}, {"y"}}}),
            std::multiset<std::string>{"layer_norm"});
}

TEST(Patterns, GeluInStepsBecomesOurOwn) {
  EXPECT_EQ(ops_of({{"Div", {"x", "1.4142135"}, {"a"}},
                    {"Erf", {"a"}, {"b"}},
                    {"Add", {"b", "1"}, {"c"}},
                    {"Mul", {"x", "c"}, {"d"}},
                    {"Mul", {"d", "0.5"}, {"y"}}}),
            ops_of({{"Gelu", {"x"}, {"y"}}}));
}

TEST(Patterns, AttentionWithItsScaleAnywhereBecomesOneOp) {
  EXPECT_EQ(ops_of({{"Mul", {"x", "0.5"}, {"queries"}},
                    {"MatMul", {"queries", "x"}, {"product"}},
                    {"Div", {"product", "3"}, {"scaled"}},
                    {"Add", {"scaled", "w"}, {"scores"}},
                    {"Softmax", {"scores"}, {"weights"}},
                    {"Dropout", {"weights", "0.5"}, {"kept"}},
                    {"MatMul", {"kept", "x"}, {"y"}}}),
            std::multiset<std::string>{"attention"});
}

}  // namespace
}  // namespace tutti::onnx_import

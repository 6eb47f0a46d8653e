#include "core/cuda/nvidia/cudnn.h"

#include <cudnn_frontend.h>

#include "core/error.h"

namespace tutti::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using GraphTensor = fe::graph::Tensor_attributes;
using Result = Convolution::Result;

/// Engines that want more are passed over: the memory is better spent on the batch.
constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 30;

// The numbers by which a launch names its operands.
constexpr int64_t kFirstInput = 1;
constexpr int64_t kSecondInput = 2;
constexpr int64_t kOutput = 3;

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(fmt::format("cuDNN: {}", cudnnGetErrorString(status)));
}

void check(fe::error_t status) {
  if (status.is_bad()) throw Error(fmt::format("cuDNN: {}", status.get_message()));
}

GraphTensor& describe(GraphTensor& tensor, const Shape& shape, int64_t number) {
  return tensor.set_dim(shape)
      .set_stride(channels_last(shape).strides)
      .set_uid(number)
      .set_alignment(kOperandAlignment);
}

template <typename Attributes>
Attributes window_of(const Convolution& convolution) {
  return Attributes()
      .set_stride(convolution.stride)
      .set_dilation(convolution.dilation)
      .set_pre_padding(convolution.pad_before)
      .set_post_padding(convolution.pad_after)
      .set_convolution_mode(fe::ConvolutionMode_t::CROSS_CORRELATION);
}

void add_convolution(Graph& graph, const Convolution& c) {
  graph.set_compute_data_type(fe::DataType_t::FLOAT)
      .set_io_data_type(c.dtype == DType::float32   ? fe::DataType_t::FLOAT
                        : c.dtype == DType::float16 ? fe::DataType_t::HALF
                                                    : fe::DataType_t::BFLOAT16);
  const auto input = [&](const Shape& shape, int64_t number) {
    GraphTensor tensor;
    return graph.tensor(describe(tensor, shape, number));
  };
  const auto output = [](const std::shared_ptr<GraphTensor>& tensor, const Shape& shape) {
    describe(*tensor, shape, kOutput).set_output(true);
  };
  switch (c.result) {
    case Result::y:
      return output(graph.conv_fprop(input(c.x, kFirstInput), input(c.weight, kSecondInput),
                                     window_of<fe::graph::Conv_fprop_attributes>(c)),
                    c.y);
    case Result::dx:
      return output(graph.conv_dgrad(input(c.y, kFirstInput), input(c.weight, kSecondInput),
                                     window_of<fe::graph::Conv_dgrad_attributes>(c)),
                    c.x);
    case Result::dweight:  // cuDNN takes dy first.
      return output(graph.conv_wgrad(input(c.y, kSecondInput), input(c.x, kFirstInput),
                                     window_of<fe::graph::Conv_wgrad_attributes>(c)),
                    c.weight);
  }
}

std::vector<fe::NumericalNote_t> unwanted_notes(DType dtype, const CudaOptions& options) {
  using Note = fe::NumericalNote_t;
  std::vector notes{Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION};
  if (dtype == DType::float32 && !options.allow_tf32) notes.push_back(Note::TENSOR_CORE);
  if (options.deterministic) notes.push_back(Note::NONDETERMINISTIC);
  return notes;
}

}  // namespace

Cudnn::Cudnn(const CudaOptions& options) : options_(options) {
  cudnnHandle_t created = nullptr;
  check(cudnnCreate(&created));
  handle_ = {created, cudnnDestroy};
}

Cudnn::Cudnn(const CudaOptions& options, std::string device, int architecture)
    : options_(options),
      described_device_(std::move(device)),
      described_architecture_(architecture) {}

std::optional<LibraryKernel> Cudnn::bind(const Convolution& convolution) const {
  const auto handle = std::static_pointer_cast<cudnnContext>(handle_);
  const auto graph = std::make_shared<Graph>();
  if (!handle) {
    const auto device = std::make_shared<fe::DeviceProperties>();
    const char* json = described_device_.c_str();
    check(device->deserialize({json, json + described_device_.size() + 1}));
    graph->set_device_properties(device).set_sm_version(described_architecture_);
  }
  add_convolution(*graph, convolution);
  check(graph->validate());

  // Each of these steps is one way for cuDNN to say no.
  if (graph->build_operation_graph(handle.get()).is_bad() ||
      graph->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK}).is_bad() ||
      graph->deselect_numeric_notes(unwanted_notes(convolution.dtype, options_))
          .deselect_workspace_greater_than(kMaxWorkspaceBytes)
          .check_support()
          .is_bad() ||
      graph->build_plans().is_bad()) {
    return std::nullopt;
  }
  int64_t workspace_bytes = 0;
  check(graph->get_workspace_size(workspace_bytes));

  const auto enqueue = [handle, graph](const Launch& launch, void* stream) {
    std::unordered_map<int64_t, void*> operands{{kFirstInput, launch.inputs[0]},
                                                {kSecondInput, launch.inputs[1]},
                                                {kOutput, launch.outputs[0]}};
    check(cudnnSetStream(handle.get(), static_cast<cudaStream_t>(stream)));
    check(graph->execute(handle.get(), operands, launch.workspace));
  };
  return LibraryKernel{enqueue, static_cast<size_t>(workspace_bytes)};
}

}  // namespace tutti::cuda

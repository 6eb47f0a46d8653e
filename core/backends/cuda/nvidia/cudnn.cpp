#include "core/backends/cuda/nvidia/cudnn.h"

#include <cudnn_frontend.h>

#include <map>
#include "core/base/error.h"

namespace tutti::cuda {
namespace {

namespace fe = cudnn_frontend;
using Graph = fe::graph::Graph;
using GraphTensor = fe::graph::Tensor_attributes;
using Result = Convolution::Result;

/// Engines that want more are passed over: the memory is better spent on the batch.
constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 30;

// The numbers by which a launch names its operands count up from these.
constexpr int64_t kFirstInput = 1;
constexpr int64_t kSecondInput = 2;
constexpr int64_t kOutput = 101;

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(fmt::format("cuDNN: {}", cudnnGetErrorString(status)));
}

void check(fe::error_t status) {
  if (status.is_bad()) throw Error(fmt::format("cuDNN: {}", status.get_message()));
}

fe::DataType_t type_of(DType dtype) {
  if (dtype == DType::int32) return fe::DataType_t::INT32;
  if (dtype == DType::int64) return fe::DataType_t::INT64;
  if (dtype == DType::float32) return fe::DataType_t::FLOAT;
  return dtype == DType::float16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

GraphTensor& describe(GraphTensor& tensor, const Shape& shape, const Strides& strides,
                      int64_t number) {
  return tensor.set_dim(shape).set_stride(strides).set_uid(number).set_alignment(kOperandAlignment);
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

void add(Graph& graph, const Convolution& c) {
  graph.set_io_data_type(type_of(c.dtype));
  const auto input = [&](const Shape& shape, int64_t number) {
    GraphTensor tensor;
    return graph.tensor(describe(tensor, shape, channels_last(shape).strides, number));
  };
  const auto output = [](const std::shared_ptr<GraphTensor>& tensor, const Shape& shape) {
    describe(*tensor, shape, channels_last(shape).strides, kOutput).set_output(true);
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

class AttentionBuilder {
 public:
  AttentionBuilder(Graph& graph, const Attention& attention)
      : graph_(graph), attention_(attention) {
    graph.set_io_data_type(type_of(attention.input(Role::queries).dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT);
    // From the last, since an operand names its starts, which come after it.
    for (int64_t i = std::ssize(attention.inputs) - 1; i >= 0; --i) {
      GraphTensor tensor;
      in_[attention.inputs[i].role] =
          graph.tensor(described(tensor, attention.inputs[i], kFirstInput + i));
    }
  }

  void add(bool is_deterministic) {
    if (!attention_.is_gradient) {
      return give(graph_.sdpa(in_[Role::queries], in_[Role::keys], in_[Role::values],
                              attributes<fe::graph::SDPA_attributes>().set_generate_stats(true)));
    }
    auto backward = attributes<fe::graph::SDPA_backward_attributes>();
    if (attention_.is_ragged()) {
      // Without these, the workspace would have room for every sequence at the full length.
      const int64_t tokens = round_up(attention_.input(Role::queries).shape[2], 64);
      backward.set_max_total_seq_len_q(tokens).set_max_total_seq_len_kv(tokens);
    }
    give(graph_.sdpa_backward(in_[Role::queries], in_[Role::keys], in_[Role::values], in_[Role::y],
                              in_[Role::dy], in_[Role::statistics],
                              backward.set_deterministic_algorithm(is_deterministic)));
  }

 private:
  using Role = Attention::Role;

  GraphTensor& described(GraphTensor& tensor, Attention::Heads heads, int64_t number) {
    static const std::map<Role, Role> starts{
        {Role::queries, Role::query_starts}, {Role::keys, Role::key_starts},
        {Role::values, Role::value_starts},  {Role::y, Role::y_starts},
        {Role::dy, Role::y_starts},          {Role::statistics, Role::statistic_starts}};
    if (attention_.is_ragged() && starts.contains(heads.role)) {
      heads.shape[0] = attention_.input(Role::query_lengths).shape[0];
      tensor.set_ragged_offset(in_.at(starts.at(heads.role)));
    }
    heads.shape.resize(4, 1);
    heads.strides.resize(4, 1);
    return describe(tensor, heads.shape, heads.strides, number).set_data_type(type_of(heads.dtype));
  }

  template <typename Attributes>
  Attributes attributes() {
    Attributes all;
    all.set_attn_scale(static_cast<float>(attention_.scale));
    const bool has_lengths = in_.contains(Role::key_lengths);
    if (attention_.is_causal) {
      all.set_diagonal_band_right_bound(0).set_diagonal_alignment(
          has_lengths && !attention_.is_ragged() ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                                                 : fe::DiagonalAlignment_t::TOP_LEFT);
    }
    if (attention_.window > 0)
      all.set_diagonal_band_left_bound(static_cast<int>(attention_.window));
    if (in_.contains(Role::bias)) all.set_bias(in_[Role::bias]);
    if (has_lengths)
      all.set_padding_mask(true)
          .set_seq_len_q(in_[Role::query_lengths])
          .set_seq_len_kv(in_[Role::key_lengths]);
    if (attention_.dropout > 0)
      all.set_dropout(static_cast<float>(attention_.dropout), in_[Role::seed], in_[Role::offset]);
    return all;
  }

  void give(std::span<const std::shared_ptr<GraphTensor>> results) {
    for (int64_t i = 0; i < std::ssize(attention_.outputs); ++i)
      described(*results[i], attention_.outputs[i], kOutput + i).set_output(true);
  }

  Graph& graph_;
  const Attention& attention_;
  std::map<Role, std::shared_ptr<GraphTensor>> in_;
};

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

/// Takes one problem from a cuDNN graph to a kernel. cuDNN may refuse it at each step.
class Cudnn::Plan {
 public:
  Plan(const Cudnn& cudnn, const Convolution& convolution) : Plan(cudnn, convolution.dtype) {
    add(*graph_, convolution);
  }
  Plan(const Cudnn& cudnn, const Attention& attention) : Plan(cudnn, attention.inputs[0].dtype) {
    AttentionBuilder(*graph_, attention).add(cudnn.options_.deterministic);
    // A deterministic gradient needs half the memory that the decomposed fallback would.
    most_workspace_bytes_ += score_bytes(attention);
  }

  bool finds_engine() {
    return graph_->validate().is_good() && graph_->build_operation_graph(handle_.get()).is_good() &&
           graph_->create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK})
               .is_good() &&
           graph_->deselect_numeric_notes(unwanted_)
               .deselect_workspace_greater_than(most_workspace_bytes_)
               .check_support()
               .is_good();
  }

  std::optional<LibraryKernel> build(int plan = 0) {
    if (!finds_engine() || plan >= graph_->get_execution_plan_count()) return std::nullopt;
    // Plan 0 stands for the first that builds.
    if ((plan > 0 ? graph_->build_plan_at_index(plan) : graph_->build_plans()).is_bad())
      return std::nullopt;
    int64_t workspace_bytes = 0;
    check(plan > 0 ? graph_->get_workspace_size_plan_at_index(plan, workspace_bytes)
                   : graph_->get_workspace_size(workspace_bytes));
    const auto enqueue = [handle = handle_, graph = graph_, plan](const Launch& launch,
                                                                  void* stream) {
      std::unordered_map<int64_t, void*> operands;
      for (int64_t i = 0; i < std::ssize(launch.inputs); ++i)
        operands[kFirstInput + i] = launch.inputs[i];
      for (int64_t i = 0; i < std::ssize(launch.outputs); ++i)
        operands[kOutput + i] = launch.outputs[i];
      check(cudnnSetStream(handle.get(), static_cast<cudaStream_t>(stream)));
      check(plan > 0 ? graph->execute_plan_at_index(handle.get(), operands, launch.workspace, plan)
                     : graph->execute(handle.get(), operands, launch.workspace));
    };
    return LibraryKernel{enqueue, static_cast<size_t>(workspace_bytes)};
  }

 private:
  Plan(const Cudnn& cudnn, DType dtype)
      : handle_(std::static_pointer_cast<cudnnContext>(cudnn.handle_)),
        unwanted_(unwanted_notes(dtype, cudnn.options_)) {
    graph_->set_compute_data_type(fe::DataType_t::FLOAT);
    if (handle_) return;
    const auto device = std::make_shared<fe::DeviceProperties>();
    const char* json = cudnn.described_device_.c_str();
    check(device->deserialize({json, json + cudnn.described_device_.size() + 1}));
    graph_->set_device_properties(device).set_sm_version(cudnn.described_architecture_);
  }

  std::shared_ptr<cudnnContext> handle_;
  std::vector<fe::NumericalNote_t> unwanted_;
  int64_t most_workspace_bytes_ = kMaxWorkspaceBytes;
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
};

size_t Cudnn::version() { return cudnnGetVersion(); }

std::optional<LibraryKernel> Cudnn::bind(const Convolution& convolution, int plan) const {
  return Plan(*this, convolution).build(plan);
}

std::optional<LibraryKernel> Cudnn::bind(const Attention& attention) const {
  if (!can_be_captured(attention, cudnnGetVersion())) return std::nullopt;
  return Plan(*this, attention).build();
}

bool Cudnn::accepts(const Attention& attention) const {
  return can_be_captured(attention, cudnnGetVersion()) && Plan(*this, attention).finds_engine();
}

}  // namespace tutti::cuda

// NVIDIA's NCCL, as a part of the CUDA module. The library is not linked, since it may be missing.

#include <dlfcn.h>
#include <fmt/core.h>
#include <nccl.h>

#include <array>
#include <cstdlib>

#include "core/backends/cuda/backend.h"
#include "core/backends/nvidia_libraries.h"
#include "core/base/error.h"
#include "dist/nccl/library.h"

namespace tutti {
namespace {

/// The first with non-blocking communicators.
constexpr int kOldestVersion = NCCL_VERSION(2, 14, 3);

std::string version_text(int code) {
  const int major = code < 10'000 ? 1000 : 10'000;  // The code grew a digit with 2.9.
  return fmt::format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

template <typename Function>
Function* find(void* library, const char* name) {
  void* function = dlsym(library, name);
  if (function == nullptr) {
    throw Error(fmt::format("libnccl.so.2 lacks {}; install NCCL {} or later", name,
                            version_text(kOldestVersion)));
  }
  return reinterpret_cast<Function*>(function);
}

struct Functions {
  void* library = load_nvidia_library("libnccl.so.2");

#define TUTTI_FUNCTION(member, name) decltype(name)* member = find<decltype(name)>(library, #name)
  TUTTI_FUNCTION(get_version, ncclGetVersion);
  TUTTI_FUNCTION(get_error_string, ncclGetErrorString);
  TUTTI_FUNCTION(get_last_error, ncclGetLastError);
  TUTTI_FUNCTION(get_unique_id, ncclGetUniqueId);
  TUTTI_FUNCTION(init_rank_config, ncclCommInitRankConfig);
  TUTTI_FUNCTION(get_async_error, ncclCommGetAsyncError);
  TUTTI_FUNCTION(finalize, ncclCommFinalize);
  TUTTI_FUNCTION(destroy, ncclCommDestroy);
  TUTTI_FUNCTION(abort, ncclCommAbort);
  TUTTI_FUNCTION(group_start, ncclGroupStart);
  TUTTI_FUNCTION(group_end, ncclGroupEnd);
  TUTTI_FUNCTION(broadcast, ncclBroadcast);
  TUTTI_FUNCTION(all_reduce, ncclAllReduce);
  TUTTI_FUNCTION(all_gather, ncclAllGather);
  TUTTI_FUNCTION(reduce_scatter, ncclReduceScatter);
  TUTTI_FUNCTION(send, ncclSend);
  TUTTI_FUNCTION(receive, ncclRecv);
#undef TUTTI_FUNCTION

  void check(ncclResult_t result) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const std::string_view detail = get_last_error(nullptr);
    throw IoError(fmt::format("NCCL failed: {}{}{}", get_error_string(result),
                              detail.empty() ? "" : ": ", detail));
  }
};

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) {
    throw Error(fmt::format("NCCL cannot reach its GPU: {}", cudaGetErrorString(status)));
  }
}

ncclDataType_t sum_type(DType dtype) {
  switch (dtype) {
    case DType::float32: return ncclFloat32;
    case DType::float64: return ncclFloat64;
    case DType::int32: return ncclInt32;
    default: return ncclInt64;
  }
}

class NvidiaGroup final : public NcclGroup {
 public:
  NvidiaGroup(const Functions& nccl, const ncclUniqueId& id, int rank, int size, int device)
      : nccl_(nccl), size_(size), device_(device) {
    check_cuda(cudaSetDevice(device_));
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    nccl_.check(nccl_.init_rank_config(&handle_, size, id, rank, &config));
  }
  NvidiaGroup(const NvidiaGroup&) = delete;
  NvidiaGroup& operator=(const NvidiaGroup&) = delete;

  ~NvidiaGroup() override {
    // NCCL ends by restoring the thread's device. On a new thread, that would start up GPU 0.
    cudaSetDevice(device_);
    (is_finalized_ ? nccl_.destroy : nccl_.abort)(handle_);
  }

  bool is_ready() override {
    ncclResult_t state = ncclSuccess;
    nccl_.check(nccl_.get_async_error(handle_, &state));
    nccl_.check(state);
    is_finalized_ = is_finalizing_ && state == ncclSuccess;
    return state == ncclSuccess;
  }

  void enqueue(const Transfer& transfer, Stream& stream) override {
    nccl_.check(call(transfer, static_cast<cudaStream_t>(cuda::native_stream(stream))));
  }

  void finalize() override {
    nccl_.check(nccl_.finalize(handle_));
    is_finalizing_ = true;
  }

 private:
  /// What is only moved goes as bytes, since NCCL lacks some of our types.
  ncclResult_t call(const Transfer& transfer, cudaStream_t stream) const {
    const std::byte* input = transfer.input;
    std::byte* output = transfer.output;
    const auto count = static_cast<size_t>(transfer.count);
    const size_t bytes = transfer.input_bytes();
    switch (transfer.collective) {
      case Collective::broadcast:
        return nccl_.broadcast(input, output, bytes, ncclUint8, transfer.root, handle_, stream);
      case Collective::all_reduce:
        return nccl_.all_reduce(input, output, count, sum_type(transfer.dtype), ncclSum, handle_,
                                stream);
      case Collective::all_to_all: return all_to_all(input, output, bytes / size_, stream);
      case Collective::all_gather:
        return nccl_.all_gather(input, output, bytes, ncclUint8, handle_, stream);
      case Collective::reduce_scatter:
        return nccl_.reduce_scatter(input, output, count / size_, sum_type(transfer.dtype), ncclSum,
                                    handle_, stream);
    }
    return ncclInvalidArgument;
  }

  /// NCCL has one of its own only from 2.28 on.
  ncclResult_t all_to_all(const std::byte* input, std::byte* output, size_t share,
                          cudaStream_t stream) const {
    nccl_.check(nccl_.group_start());
    for (int peer = 0; peer < size_; ++peer) {
      // A failure here comes back from the group's end, which has to be reached.
      nccl_.send(input + (peer * share), share, ncclUint8, peer, handle_, stream);
      nccl_.receive(output + (peer * share), share, ncclUint8, peer, handle_, stream);
    }
    return nccl_.group_end();
  }

  Functions nccl_;
  int size_;
  int device_;
  ncclComm_t handle_ = nullptr;
  bool is_finalizing_ = false;
  bool is_finalized_ = false;
};

class NvidiaNccl final : public Nccl {
 public:
  explicit NvidiaNccl(int device) : device_(device) {
    nccl_.check(nccl_.get_version(&version_));
    if (version_ < kOldestVersion) {
      throw Error(fmt::format("NCCL {} is too old; install {} or later", version_text(version_),
                              version_text(kOldestVersion)));
    }
  }

  std::string version() const override { return version_text(version_); }

  std::string bus_id() const override {
    std::array<char, 32> id{};
    check_cuda(cudaDeviceGetPCIBusId(id.data(), static_cast<int>(id.size()), device_));
    return id.data();
  }

  std::string make_id() override {
    ncclUniqueId id{};
    nccl_.check(nccl_.get_unique_id(&id));
    return {id.internal, sizeof(id.internal)};
  }

  std::unique_ptr<NcclGroup> join(const std::string& id, int rank, int size) override {
    ncclUniqueId unique{};
    id.copy(unique.internal, sizeof(unique.internal));
    return std::make_unique<NvidiaGroup>(nccl_, unique, rank, size, device_);
  }

 private:
  Functions nccl_;
  int device_;
  int version_ = 0;
};

}  // namespace

extern "C" Nccl* tutti_load_nccl(int device) {
  // NCCL would let the peers of a capture write straight into its buffers, which a rank frees
  // without asking them.
  setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);
  return new NvidiaNccl(device);
}

}  // namespace tutti

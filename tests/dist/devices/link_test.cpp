// The choice of a device and of what carries its data, and the carriers themselves.

#include <gmock/gmock.h>

#include "dist/agreement.h"
#include "dist/collectives.h"
#include "dist/nccl/communicator.h"
#include "launch/commands/selftest_checks.h"
#include "launch/process/device.h"
#include "tests/dist/devices/gpu_rank.h"
#include "tests/failure.h"

namespace tutti {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

struct Warnings : Reporter {
  void warn(std::string_view line) override { text += line; }
  std::string text;
};

TEST(Device, IsTheGpuOfTheLocalRankAmongThoseVisible) {
  Warnings warnings;
  EXPECT_EQ(choose_gpu("auto", {{4}, true}, job(), warnings), job().local_rank());
  EXPECT_EQ(choose_gpu("cuda", {{1}, true}, job(), warnings), 0);
  EXPECT_EQ(choose_gpu("auto", {{0, "no driver"}, false}, job(), warnings), std::nullopt);
  EXPECT_EQ(warnings.text, "");
}

TEST(Device, IsTheCpuForAllIfOneRankLacksAGpu) {
  Warnings warnings;
  const GpuFinding finding =
      job().rank() == 1 ? GpuFinding{{0, "no driver"}} : GpuFinding{{2}, true};
  EXPECT_EQ(choose_gpu("auto", finding, job(), warnings), std::nullopt);
  EXPECT_THAT(warnings.text, AllOf(HasSubstr("rank 1"), HasSubstr("no driver")));
  EXPECT_THAT(failure_of<JobError>([&] { choose_gpu("cuda", finding, job(), warnings); }),
              AllOf(HasSubstr("rank 1"), HasSubstr("no driver")));
}

TEST(DeviceLink, SaysWhatCarriesTheDataAndWhy) {
  GpuRank gpu;
  EXPECT_EQ(gpu.link().description(), "NCCL 2.0.0 carries the GPUs' data");
  EXPECT_THAT(gpu.link(job().rank() == 1 ? Carrier::mpi : Carrier::nccl).description(),
              AllOf(HasSubstr("MPI carries"), HasSubstr("on rank 1, NCCL is not installed")));
  gpu.nccl->bus = "0000:17:00.0";
  EXPECT_THAT(gpu.link().description(), HasSubstr("ranks 0 and 1 share the GPU 0000:17:00.0"));
  gpu.nccl->release = std::to_string(job().rank());
  EXPECT_THAT(gpu.link().description(), HasSubstr("rank 0 has NCCL 0 and rank 1 has 1"));
  EXPECT_EQ(gpu.nccl->counts.finalized, 1);
  EXPECT_EQ(gpu.nccl->counts.aborted, 0);
}

TEST(DeviceLink, CarriesEachCollective) {
  for (const Carrier carrier : {Carrier::nccl, Carrier::mpi}) {
    GpuRank gpu;
    const DeviceLink link = gpu.link(carrier);
    for (const Collective each :
         {Collective::broadcast, Collective::all_reduce, Collective::all_to_all,
          Collective::all_gather, Collective::reduce_scatter}) {
      EXPECT_THAT(check_collective(each, link.communicator(), gpu.backend), IsEmpty());
    }
  }
}

TEST(Staged, StartsWithoutWaitingAndApartFromTheHostsCollectives) {
  GpuRank gpu;
  const DeviceLink link = gpu.link(Carrier::mpi);
  Communicator& devices = link.communicator();
  Stream& stream = gpu.backend.stream();
  const Tensor x = Tensor::from<int32_t>({1}, {1 + job().rank()}).to(gpu.backend);
  const Transfer sum{Collective::all_reduce, DType::int32, 1, x.data(), x.data()};
  devices.wait(devices.start(sum, stream), stream);

  // Releasing or waiting would let the simulated GPU run.
  bool has_run = false;
  gpu.driver->enqueue(cuda::native_stream(stream), {[&] { has_run = true; }});
  const int64_t sent_before = devices.bytes_sent();
  const Communicator::Ticket ticket = devices.start(sum, stream);
  devices.poll();
  EXPECT_FALSE(has_run);
  EXPECT_EQ(devices.bytes_sent(), sent_before);

  // Only one rank's copy is done before the hosts' own collective.
  if (job().rank() == 0) {
    gpu.backend.allocate(1).reset();
    devices.poll();
    EXPECT_GT(devices.bytes_sent(), sent_before);
  }
  EXPECT_EQ(broadcast(job(), job().rank() == 0 ? "text" : ""), "text");
  devices.wait(ticket, stream);
  EXPECT_EQ(x.item().real(), 6);
}

/// Replays a captured sum, on a rank whose peers need not exist.
class NcclFailure : public testing::Test {
 protected:
  void start(double timeout) {
    alone->set_timeout(Communicator::Seconds(timeout));
    devices = nccl_communicator(*alone, gpu.backend, gpu.nccl, true);
    const Transfer sum{Collective::all_reduce, DType::int32, 1, x.data(), x.data(), 0, "bucket 2"};
    Stream& stream = gpu.backend.stream();
    replay = gpu.backend.capture([&] { devices->wait(devices->start(sum, stream), stream); });
  }

  std::string failure_of_replay() {
    return failure_of<IoError>([&] {
      replay();
      gpu.backend.stream().synchronize();
      devices->poll();
    });
  }

  std::unique_ptr<Communicator> alone = single_process();
  GpuRank gpu{*alone, {.order = cuda::Order::oldest_first}};
  Tensor x = Tensor::from<int32_t>({1}, {1}).to(gpu.backend);
  std::unique_ptr<Communicator> devices;
  std::function<void()> replay;
};

TEST_F(NcclFailure, AHungReplayEndsAtTheDeadlineAndIsNamed) {
  start(0.3);
  EXPECT_EQ(failure_of_replay(), "nothing was thrown");
  gpu.nccl->trouble.peer_hangs = true;
  EXPECT_THAT(failure_of_replay(),
              AllOf(HasSubstr("all-reduce in 'bucket 2': rank 0"), HasSubstr("0.3 s")));
  devices.reset();
  EXPECT_EQ(gpu.nccl->counts.aborted, 1);
}

TEST_F(NcclFailure, ANetworkErrorEndsAReplayBeforeTheDeadline) {
  start(600);
  gpu.nccl->trouble.peer_hangs = gpu.nccl->trouble.network_fails = true;
  EXPECT_THAT(failure_of_replay(), HasSubstr("the cable is cut"));
}

TEST_F(NcclFailure, StartingHasADeadline) {
  gpu.nccl->trouble.peer_hangs = true;
  EXPECT_THAT(failure_of<IoError>([&] { start(0.05); }), HasSubstr("starting NCCL: rank 0"));
  EXPECT_EQ(gpu.nccl->counts.aborted, 1);
}

}  // namespace
}  // namespace tutti

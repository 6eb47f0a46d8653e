// Times tutti's all-reduce against MPI's own, and against the messages of its direct
// algorithm, which are those of two all-to-alls: mpirun -n 2 build/bin/bench_all_reduce

#include <fmt/core.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>
#include <vector>

#include "dist/communicator.h"

namespace {

constexpr int kRepeats = 101;

/// The buffer is written first, as a gradient is, so that no other core has it in its cache.
double milliseconds(std::vector<float>& data, const std::function<void()>& sum) {
  std::ranges::fill(data, 1.0F);
  MPI_Barrier(MPI_COMM_WORLD);
  const auto start = std::chrono::steady_clock::now();
  sum();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void compare(tutti::Communicator& job, int count) {
  tutti::Stream& stream = tutti::cpu_backend().stream();
  std::vector<float> data(count);
  auto* bytes = reinterpret_cast<std::byte*>(data.data());
  const tutti::Transfer transfer = {tutti::Collective::all_reduce, tutti::DType::float32, count,
                                    bytes, bytes};
  std::vector<float> received(count);
  const tutti::Transfer direct = {tutti::Collective::all_to_all, tutti::DType::float32,
                                  count - (count % job.size()), bytes,
                                  reinterpret_cast<std::byte*>(received.data())};
  const std::array<std::function<void()>, 4> ways = {
      [&] { job.wait(job.start(transfer, stream), stream); },
      [&] { MPI_Allreduce(MPI_IN_PLACE, bytes, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); },
      [&] {
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Iallreduce(MPI_IN_PLACE, bytes, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
      },
      [&] {
        for (int round = 0; round < 2; ++round) job.wait(job.start(direct, stream), stream);
      }};

  std::array<std::vector<double>, 4> times;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    for (size_t way = 0; way < ways.size(); ++way)
      times[way].push_back(milliseconds(data, ways[way]));
  }
  if (job.rank() > 0) return;
  fmt::print("{:>10} {:>10.4f} {:>14.4f} {:>15.4f} {:>12.4f}\n", transfer.input_bytes(),
             median(times[0]), median(times[1]), median(times[2]), median(times[3]));
}

}  // namespace

int main() {
  const std::unique_ptr<tutti::Communicator> job = tutti::join_job();
  if (job->size() == 1) {
    fmt::print(stderr, "run this under mpirun, on two ranks or more\n");
    return 2;
  }
  if (job->rank() == 0) {
    fmt::print("median milliseconds on {} ranks\n{:>10} {:>10} {:>14} {:>15} {:>12}\n", job->size(),
               "bytes", "tutti", "MPI_Allreduce", "MPI_Iallreduce", "all-to-alls");
  }
  for (const int count : {4, 16'384, 65'536, 250'000, 675'000, 11'000'000}) {
    constexpr int64_t kMostFloats = 50'000'000;  // Of all ranks, so that many take no longer.
    if (int64_t{count} * job->size() <= kMostFloats) compare(*job, count);
  }
}

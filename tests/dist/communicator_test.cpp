#include "dist/communicator.h"

#include <gmock/gmock.h>
#include <mpi.h>

#include <cmath>
#include <cstdlib>
#include <new>
#include <random>

#include <ranges>
#include "core/base/error.h"
#include "dist/mpi/communicator.h"
#include "tests/dist/job.h"

namespace {
thread_local int64_t allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
// AddressSanitizer's own would not go through the one above.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace tutti {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;
using enum Collective;

/// Empty, fewer than the ranks, uneven, and beyond what MPI sends eagerly.
constexpr std::array<int64_t, 5> kCounts = {0, 1, 3, 1001, 50'021};

/// What a rank holds, which any rank can work out. Sums of these floats depend on their order.
template <typename T>
std::vector<T> data_of(int rank, int64_t count) {
  std::mt19937 random(rank + 1);
  std::vector<T> data(count);
  for (T& value : data) {
    const int whole = static_cast<int>(random() % 200'001) - 100'000;
    value = static_cast<T>(std::is_integral_v<T> ? whole : std::ldexp(whole / 3.0, random() % 20));
  }
  return data;
}

template <typename T>
std::vector<T> sum_in_rank_order(int64_t count) {
  std::vector<T> sum = data_of<T>(0, count);
  for (int rank = 1; rank < job().size(); ++rank) {
    const std::vector<T> term = data_of<T>(rank, count);
    for (int64_t i = 0; i < count; ++i) sum[i] += term[i];
  }
  return sum;
}

template <typename T>
Transfer transfer_of(Collective collective, const std::vector<T>& input, std::vector<T>& output,
                     int root = 0) {
  return {collective,
          dtype_of<T>(),
          std::ssize(input),
          reinterpret_cast<const std::byte*>(input.data()),
          reinterpret_cast<std::byte*>(output.data()),
          root};
}

Communicator::Ticket start(const Transfer& transfer) {
  return job().start(transfer, cpu_backend().stream());
}
void wait(Communicator::Ticket ticket) { job().wait(ticket, cpu_backend().stream()); }

/// Also holds the predicted traffic to what was really sent.
void run(const Transfer& transfer) {
  const int64_t before = job().bytes_sent();
  wait(start(transfer));
  EXPECT_EQ(job().bytes_sent() - before, job().bytes_to_send(transfer));
}

template <typename T>
void expect_sums_in_rank_order() {
  for (const int64_t count : kCounts) {
    std::vector<T> data = data_of<T>(job().rank(), count);
    std::vector<T> apart(count);
    run(transfer_of(all_reduce, data, apart));
    run(transfer_of(all_reduce, data, data));
    EXPECT_EQ(apart, sum_in_rank_order<T>(count));
    EXPECT_EQ(data, apart);
  }
}

TEST(Communicator, KnowsItsPlaceInTheJob) {
  EXPECT_EQ(job().size(),
            std::atoi(std::getenv(is_open_mpi() ? "OMPI_COMM_WORLD_SIZE" : "PMI_SIZE")));
  EXPECT_EQ(job().rank(),
            std::atoi(std::getenv(is_open_mpi() ? "OMPI_COMM_WORLD_RANK" : "PMI_RANK")));
  EXPECT_EQ(job().local_size(), job().size());
  EXPECT_EQ(job().local_rank(), job().rank());
  EXPECT_FALSE(job().host_name().empty());
}

TEST(Communicator, OneRankNeverStartsMpi) {
  int started = 0;
  MPI_Initialized(&started);
  EXPECT_EQ(started != 0, job().size() > 1);
}

TEST(Communicator, AllReduceHasTheBitsOfASumInRankOrder) {
  expect_sums_in_rank_order<float>();
  expect_sums_in_rank_order<double>();
  expect_sums_in_rank_order<int32_t>();
  expect_sums_in_rank_order<int64_t>();
}

TEST(Communicator, BroadcastsFromAnyRoot) {
  for (int root = 0; root < job().size(); ++root) {
    for (const int64_t count : kCounts) {
      std::vector<float> data = data_of<float>(job().rank(), count);
      std::vector<float> apart(count);
      run(transfer_of(broadcast, data, apart, root));
      run(transfer_of(broadcast, data, data, root));
      EXPECT_EQ(apart, data_of<float>(root, count));
      EXPECT_EQ(data, apart);
    }
  }
}

TEST(Communicator, AllGatherJoinsInRankOrder) {
  for (const int64_t count : kCounts) {
    std::vector<int32_t> joined(count * job().size());
    run(transfer_of(all_gather, data_of<int32_t>(job().rank(), count), joined));
    std::vector<int32_t> expected;
    for (int rank = 0; rank < job().size(); ++rank) {
      std::ranges::copy(data_of<int32_t>(rank, count), std::back_inserter(expected));
    }
    EXPECT_EQ(joined, expected);
  }
}

TEST(Communicator, AllToAllTransposesShares) {
  for (const int64_t share : kCounts) {
    const int64_t count = share * job().size();
    std::vector<int32_t> received(count);
    run(transfer_of(all_to_all, data_of<int32_t>(job().rank(), count), received));
    std::vector<int32_t> expected;
    for (int rank = 0; rank < job().size(); ++rank) {
      const std::vector<int32_t> theirs = data_of<int32_t>(rank, count);
      std::copy_n(theirs.begin() + job().rank() * share, share, std::back_inserter(expected));
    }
    EXPECT_EQ(received, expected);
  }
}

TEST(Communicator, ReduceScatterGivesEachRankItsShareOfTheSum) {
  for (const int64_t share : kCounts) {
    const int64_t count = share * job().size();
    std::vector<float> own(share);
    run(transfer_of(reduce_scatter, data_of<float>(job().rank(), count), own));
    const std::vector<float> sum = sum_in_rank_order<float>(count);
    const auto first = sum.begin() + job().rank() * share;
    EXPECT_EQ(own, std::vector<float>(first, first + share));
  }
}

TEST(Communicator, LargeSumsInFlightTogetherTakeTurnsAtBoundedScratch) {
  const auto count = static_cast<int64_t>(kSumScratchBytes / sizeof(int32_t)) + 1001;
  std::vector<std::vector<int32_t>> buffers(3, std::vector<int32_t>(count, job().rank()));
  std::vector<Communicator::Ticket> tickets;
  for (auto& buffer : buffers) {
    buffer.back() = 7;
    tickets.push_back(start(transfer_of(all_reduce, buffer, buffer)));
  }
  for (const Communicator::Ticket ticket : std::views::reverse(tickets)) wait(ticket);
  std::vector<int32_t> expected(count, job().size() * (job().size() - 1) / 2);
  expected.back() = 7 * job().size();
  for (const auto& buffer : buffers) EXPECT_TRUE(buffer == expected);
}

// On more than eight ranks, these take trees.
TEST(ManyRanks, GiveTheResultsOfSmallCollectives) {
  const int ranks = job().size();
  for (const int64_t count : {0, 1, 3, 1001}) {
    std::vector<int32_t> data = data_of<int32_t>(job().rank(), count);
    std::vector<int32_t> joined(count * ranks);
    wait(start(transfer_of(all_gather, data, joined)));
    wait(start(transfer_of(all_reduce, data, data)));
    EXPECT_EQ(data, sum_in_rank_order<int32_t>(count));
    for (int rank = 0; rank < ranks; ++rank) {
      const auto first = joined.begin() + (rank * count);
      EXPECT_EQ(std::vector(first, first + count), data_of<int32_t>(rank, count));
      data = data_of<int32_t>(job().rank(), count);
      wait(start(transfer_of(broadcast, data, data, rank)));
      EXPECT_EQ(data, data_of<int32_t>(rank, count));
    }
    wait(start(transfer_of(reduce_scatter, data_of<int32_t>(job().rank(), count * ranks), data)));
    const std::vector<int32_t> sum = sum_in_rank_order<int32_t>(count * ranks);
    const auto own = sum.begin() + (job().rank() * count);
    EXPECT_EQ(data, std::vector(own, own + count));
  }
}

TEST(Communicator, RanksMayWaitInDifferentOrders) {
  std::vector<std::vector<float>> buffers;
  std::vector<Communicator::Ticket> tickets;
  for (const int64_t count : kCounts) buffers.push_back(data_of<float>(job().rank(), count));
  for (auto& buffer : buffers) tickets.push_back(start(transfer_of(all_reduce, buffer, buffer)));
  std::ranges::shuffle(tickets, std::mt19937(job().rank()));
  for (const Communicator::Ticket ticket : tickets) wait(ticket);
  for (const auto& buffer : buffers) EXPECT_EQ(buffer, sum_in_rank_order<float>(buffer.size()));
}

TEST(Communicator, PollingAloneFinishesACollective) {
  const std::vector<float> data = data_of<float>(job().rank(), 50'021);
  const std::vector<float> expected = sum_in_rank_order<float>(50'021);
  std::vector<float> sum(data.size());
  const Communicator::Ticket ticket = start(transfer_of(all_reduce, data, sum));
  const auto deadline = std::chrono::steady_clock::now() + job().timeout();
  while (sum != expected && std::chrono::steady_clock::now() < deadline) job().poll();
  EXPECT_EQ(sum, expected);
  wait(ticket);
}

TEST(Communicator, ARepeatedStepAllocatesNothing) {
  std::vector<float> large(100'000);
  std::vector<float> small(3);
  const auto step = [&] {
    const Communicator::Ticket first = start(transfer_of(all_reduce, small, small));
    wait(start(transfer_of(all_reduce, large, large)));
    wait(first);
  };
  step();
  const int64_t before = allocations;
  for (int i = 0; i < 10; ++i) step();
  EXPECT_EQ(allocations, before);
}

TEST(Communicator, AnExpiredDeadlineNamesTheCollectiveAndTheLateRank) {
  if (job().size() == 1) GTEST_SKIP() << "one rank waits for nobody";
  const int late = job().size() - 1;
  std::vector<int64_t> count = {1};
  Transfer transfer = transfer_of(all_reduce, count, count);
  transfer.purpose = "bucket 2";

  // MPI's own barriers hold the late rank back until the others have given up.
  if (job().rank() == late) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    wait(start(transfer));
  } else {
    const Communicator::Ticket ticket = start(transfer);
    MPI_Barrier(MPI_COMM_WORLD);
    const Communicator::Seconds usual = job().timeout();
    job().set_timeout(std::chrono::milliseconds(200));
    EXPECT_THAT([&] { wait(ticket); },
                ThrowsMessage<IoError>(
                    AllOf(HasSubstr("all-reduce in 'bucket 2'"),
                          HasSubstr("not heard from rank " + std::to_string(late) + " in 0.2 s"))));
    job().set_timeout(usual);
    MPI_Barrier(MPI_COMM_WORLD);
    wait(ticket);
  }
  EXPECT_EQ(count[0], job().size());
}

TEST(Communicator, RefusesTransfersThatMakeNoSense) {
  std::vector<uint8_t> bytes(4);
  std::vector<float> floats(12);
  EXPECT_THAT([&] { start(transfer_of(all_reduce, bytes, bytes)); },
              ThrowsMessage<Error>(HasSubstr("cannot sum uint8")));
  EXPECT_THAT([&] { start(transfer_of(broadcast, bytes, bytes, job().size())); },
              ThrowsMessage<Error>(HasSubstr("there is no rank")));
  EXPECT_THAT([&] { start(transfer_of(all_to_all, floats, floats)); },
              ThrowsMessage<Error>(HasSubstr("the output cannot be the input")));
}

// These end the job, so each has a run of its own, which is judged by its output or exit status.

TEST(DISABLED_Ending, OneRankAborts) {
  if (job().rank() == 1) job().abort(75);
  std::vector<float> data(1);
  wait(start(transfer_of(all_reduce, data, data)));
}

TEST(DISABLED_Ending, RanksDisagreeOnASize) {
  std::vector<float> data(job().rank() == 0 ? 8 : 16);
  wait(start(transfer_of(all_reduce, data, data)));
}

}  // namespace
}  // namespace tutti

#include "dist/collectives.h"

#include <gmock/gmock.h>

#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "dist/simulation.h"
#include "tests/dist/job.h"

namespace tutti {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Element (row, column) of a rank's [size, 2] matrix.
double element(int rank, int row, int column) { return 100 * rank + 10 * row + column; }

template <typename Element>
std::vector<double> matrix(int rows, const Element& at) {
  std::vector<double> values;
  for (int i = 0; i < rows * 2; ++i) values.push_back(at(i / 2, i % 2));
  return values;
}

Tensor own_matrix() {
  const int size = job().size();
  return Tensor::from({size, 2},
                      matrix(size, [](int r, int c) { return element(job().rank(), r, c); }));
}

/// Starts one of each collective before it waits for any.
Tensors every_collective(const Tensors& inputs) {
  const Tensor& x = inputs[0];
  std::vector<Pending> started = {broadcast(job(), x, job().size() - 1), all_reduce(job(), x),
                                  all_to_all(job(), x), all_gather(job(), x),
                                  reduce_scatter(job(), x)};
  Tensors results;
  for (Pending& pending : started) results.push_back(pending.wait());
  return results;
}

void expect_every_result(const Tensors& results) {
  const int size = job().size();
  const int rank = job().rank();
  const auto total = [&](int row, int column) {
    double sum = 0;
    for (int other = 0; other < size; ++other) sum += element(other, row, column);
    return sum;
  };
  EXPECT_EQ(results[0].values(),
            matrix(size, [&](int r, int c) { return element(size - 1, r, c); }));
  EXPECT_EQ(results[1].values(), matrix(size, total));
  EXPECT_EQ(results[2].values(), matrix(size, [&](int r, int c) { return element(r, rank, c); }));
  EXPECT_EQ(results[3].values(),
            matrix(size * size, [&](int r, int c) { return element(r / size, r % size, c); }));
  EXPECT_EQ(results[4].values(), matrix(1, [&](int, int c) { return total(rank, c); }));
  EXPECT_EQ(results[3].shape(), (Shape{int64_t{size} * size, 2}));
  EXPECT_EQ(results[4].shape(), (Shape{1, 2}));
}

TEST(Collectives, WorkOnData) { expect_every_result(every_collective({own_matrix()})); }

TEST(Collectives, WorkOnDataThatIsNotRowMajor) {
  expect_every_result(every_collective({transpose(transpose(own_matrix()).clone())}));
}

TEST(Collectives, WorkInAProgramStepAfterStepAndLeaveItsInputAlone) {
  Compiled compiled(every_collective);
  const Tensor x = own_matrix();
  for (int step = 0; step < 3; ++step) expect_every_result(compiled({x}));
  EXPECT_EQ(x.values(), own_matrix().values());
}

TEST(Collectives, AGraphKnowsItsTraffic) {
  const Graph graph = trace(every_collective, {own_matrix().type()});
  const int64_t before = job().bytes_sent();
  Program(graph, cpu_backend()).run({own_matrix()});
  EXPECT_EQ(bytes_to_send(graph), job().bytes_sent() - before);
}

TEST(Collectives, OneRankRecordsNothing) {
  const int expected = job().size() == 1 ? 1 : 1 + 2 * 5;
  EXPECT_EQ(trace(every_collective, {own_matrix().type()}).size(), expected);
}

TEST(Collectives, RefuseShapesThatCannotBeShared) {
  const std::unique_ptr<Communicator> three = imaginary_job(3);
  EXPECT_THAT([&] { (void)all_to_all(*three, zeros({DType::float32, {2, 3}})); },
              ThrowsMessage<Error>(HasSubstr("3 ranks cannot split the rows of [2, 3]")));
  EXPECT_THAT([] { (void)all_gather(job(), Tensor::scalar(1, DType::float32)); },
              ThrowsMessage<Error>(HasSubstr("a scalar has no rows")));
}

/// Empty on rank 0, and with a NUL inside on the others.
std::string text_of(int rank) {
  std::string text;
  for (int i = 0; i < rank; ++i) text += std::string("r\0", 2) + std::to_string(rank);
  return text;
}

TEST(Collectives, CarryTextOfAnyLength) {
  std::vector<std::string> texts;
  for (int root = 0; root < job().size(); ++root) {
    texts.push_back(text_of(root));
    EXPECT_EQ(broadcast(job(), text_of(job().rank()), root), texts.back());
    barrier(job());
  }
  EXPECT_THAT(all_gather(job(), text_of(job().rank())), ElementsAreArray(texts));
}

}  // namespace
}  // namespace tutti

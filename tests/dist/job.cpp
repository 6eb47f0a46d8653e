#include "tests/dist/job.h"

#include <gmock/gmock.h>

namespace tutti {
namespace {

Communicator* current_job = nullptr;

}  // namespace

Communicator& job() { return *current_job; }

}  // namespace tutti

int main(int argc, char** argv) {
  const std::unique_ptr<tutti::Communicator> communicator = tutti::join_job();
  tutti::current_job = communicator.get();
  communicator->set_timeout(std::chrono::seconds(60));
  GTEST_FLAG_SET(brief, communicator->rank() > 0);
  testing::InitGoogleMock(&argc, argv);
  return RUN_ALL_TESTS();
}

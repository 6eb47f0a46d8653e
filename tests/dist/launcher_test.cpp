#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "core/base/error.h"
#include "dist/communicator.h"
#include "dist/mpi/communicator.h"

namespace tutti {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Launcher : public testing::Test {
 protected:
  static int size_of_job_given(const std::map<std::string, std::string>& variables) {
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    return join_job()->size();
  }

  void SetUp() override { TearDown(); }
  void TearDown() override {
    for (const char* name :
         {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_SIZE", "SLURM_NTASKS", "SLURM_STEP_NUM_TASKS",
          "SLURM_PROCID", "SLURM_PTY_WIN_COL", "SLURM_TASK_PID"}) {
      unsetenv(name);
    }
  }
};

TEST_F(Launcher, APlainProcessIsAJobOfOne) { EXPECT_EQ(size_of_job_given({}), 1); }

TEST_F(Launcher, SoIsACommandInABatchScript) {
  EXPECT_EQ(size_of_job_given({{"SLURM_NTASKS", "4"}}), 1);
}

TEST_F(Launcher, SoIsOneTaskOfSrunWithoutPmix) {
  EXPECT_EQ(size_of_job_given({{"SLURM_STEP_NUM_TASKS", "1"}}), 1);
}

TEST_F(Launcher, MpirunInsideASlurmStepHasTheLastWord) {
  EXPECT_EQ(size_of_job_given({{"SLURM_STEP_NUM_TASKS", "4"}, {"OMPI_COMM_WORLD_SIZE", "1"}}), 1);
}

TEST_F(Launcher, SeveralTasksOfSrunWithoutPmixAreRefusedWithTheRemedy) {
  EXPECT_THAT(
      [] { size_of_job_given({{"SLURM_STEP_NUM_TASKS", "4"}}); },
      ThrowsMessage<InputError>(HasSubstr(is_open_mpi() ? "srun --mpi=pmix" : "srun --mpi=pmi2")));
}

TEST_F(Launcher, ACommandInAnInteractiveStepIsAloneButATaskStartedFromThereIsNot) {
  EXPECT_EQ(
      size_of_job_given(
          {{"SLURM_STEP_NUM_TASKS", "4"}, {"SLURM_PROCID", "0"}, {"SLURM_PTY_WIN_COL", "80"}}),
      1);
  EXPECT_THROW(size_of_job_given({{"SLURM_TASK_PID", std::to_string(getpid())}}), InputError);
}

TEST_F(Launcher, AnotherMpisLauncherIsRefused) {
  const char* size = is_open_mpi() ? "PMI_SIZE" : "OMPI_COMM_WORLD_SIZE";
  EXPECT_THAT([&] { size_of_job_given({{size, "2"}}); },
              ThrowsMessage<InputError>(HasSubstr("'mpirun'")));
}

}  // namespace
}  // namespace tutti

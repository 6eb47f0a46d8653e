// Tells from the environment how this process was started.

#include <fmt/core.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <optional>

#include "core/base/error.h"
#include "dist/communicator.h"
#include "dist/mpi/communicator.h"

namespace tutti {
namespace {

std::optional<int> environment_number(const char* name) {
  const char* text = std::getenv(name);
  int number = 0;
  if (text == nullptr ||
      std::from_chars(text, text + std::strlen(text), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

/// The shell of `srun --pty bash` passes its step's variables on to all that is typed into it. A
/// step that is started from there inherits the terminal's too, but its tasks have no terminal.
bool is_typed_into_a_step() {
  const bool has_terminal =
      environment_number("SLURM_PTY_PORT") || environment_number("SLURM_PTY_WIN_COL");
  if (!has_terminal || environment_number("SLURM_PROCID") != 0) return false;
  const std::optional<int> task = environment_number("SLURM_TASK_PID");
  if (!task) return true;
  std::error_code gone;
  return *task != getpid() &&
         std::filesystem::read_symlink(fmt::format("/proc/{}/fd/0", *task), gone)
             .native()
             .starts_with("/dev/pts/");
}

/// An MPI that does not speak its launcher's PMI starts each process in a world of its own.
std::unique_ptr<Communicator> join_all(int processes) {
  std::unique_ptr<Communicator> world = join_mpi_job();
  if (world->size() >= processes) return world;
  throw InputError(fmt::format(
      "{} tasks were started, but {} puts this one in a world of {}, so they would not train "
      "together; start them with its own 'mpirun', or with 'srun --mpi={}'",
      processes, mpi_version(), world->size(), slurm_mpi_plugin()));
}

}  // namespace

std::optional<int> ranks_of_mpirun() {
  if (const std::optional<int> size = environment_number("OMPI_COMM_WORLD_SIZE")) return size;
  // srun sets PMI_SIZE too, but only MPICH's launcher, Hydra, sets this.
  return environment_number("MPI_LOCALNRANKS") ? environment_number("PMI_SIZE") : std::nullopt;
}

std::unique_ptr<Communicator> join_job() {
  // mpirun comes first because its ranks inherit the variables of a Slurm job around them.
  std::optional<int> size = ranks_of_mpirun();
  if (!size && is_typed_into_a_step()) return single_process();
  // SLURM_NTASKS would not do: it is also set for the one process that runs a batch script.
  const std::optional<int> tasks = size ? std::nullopt : environment_number("SLURM_STEP_NUM_TASKS");
  if (!size) size = tasks ? tasks : environment_number("PMI_SIZE");
  // PMIx and Cray's launchers give a rank, and may give no size.
  const bool has_pmix = environment_number("PMIX_RANK").has_value();
  const bool is_of_cray = environment_number("PALS_RANKID") || environment_number("ALPS_APP_PE");
  if (size ? size == 1 : !has_pmix && !is_of_cray) return single_process();

  if (is_open_mpi() && !has_pmix && !environment_number("OMPI_COMM_WORLD_SIZE")) {
    throw InputError(
        tasks ? fmt::format("srun started {} tasks without PMIx, so each would train alone as rank "
                            "0; use 'srun --mpi=pmix' ('srun --mpi=list' shows whether it is "
                            "there), or 'mpirun'",
                            *tasks)
              : "the launcher of another MPI started these processes, so each would train alone as "
                "rank 0; use Open MPI's 'mpirun', or build tutti with that other MPI");
  }
  if (size && size == environment_number("OMPI_COMM_WORLD_LOCAL_SIZE")) {
    // One host needs only shared memory, and probing for network fabrics takes 0.2 s.
    setenv("OMPI_MCA_pml", "ob1", /*replace=*/0);
  }
  return join_all(size.value_or(1));
}

}  // namespace tutti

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

/// An MPI that does not speak its launcher's PMIx starts each process in a world of its own.
std::unique_ptr<Communicator> join_all(int processes) {
  std::unique_ptr<Communicator> world = join_mpi_job();
  if (world->size() >= processes) return world;
  throw InputError(fmt::format(
      "{} tasks were started, but MPI puts this one in a world of {}, so they would not train "
      "together. Open MPI may lack the launcher's PMIx; start them with its own 'mpirun'",
      processes, world->size()));
}

}  // namespace

std::unique_ptr<Communicator> join_job() {
  // This comes first because mpirun's ranks inherit the variables of a Slurm job around them.
  if (const std::optional<int> size = environment_number("OMPI_COMM_WORLD_SIZE")) {
    if (size == 1) return single_process();
    if (size == environment_number("OMPI_COMM_WORLD_LOCAL_SIZE")) {
      // One host needs only shared memory, and probing for network fabrics takes 0.2 s.
      setenv("OMPI_MCA_pml", "ob1", /*replace=*/0);
    }
    return join_all(*size);
  }

  // SLURM_NTASKS would not do: it is also set for the one process that runs a batch script.
  const std::optional<int> tasks = environment_number("SLURM_STEP_NUM_TASKS");
  if (tasks == 1 || is_typed_into_a_step()) return single_process();
  if (environment_number("PMIX_RANK")) return join_all(tasks.value_or(1));
  if (tasks) {
    throw InputError(
        fmt::format("srun started {} tasks without PMIx, so each would train alone as rank 0; use "
                    "'srun --mpi=pmix' ('srun --mpi=list' shows whether it is there), or 'mpirun'",
                    *tasks));
  }
  if (const int size = environment_number("PMI_SIZE").value_or(1); size > 1) {
    throw InputError(fmt::format(
        "the launcher of another MPI started {} processes, so each would train alone as rank 0; "
        "use Open MPI's 'mpirun'",
        size));
  }
  return single_process();
}

}  // namespace tutti

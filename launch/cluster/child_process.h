#pragma once

// Subprocesses, such as mpirun, ssh and sbatch, and shell quoting.

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

using Words = std::vector<std::string>;

/// A word as a POSIX shell must be given it to read it back unchanged.
std::string shell_quoted(std::string_view word);
std::string shell_command(const Words& words);

/// The file that this process runs.
std::filesystem::path own_program();

/// A program in a session of its own, so that the terminal's signals do not reach it, and so that
/// all it has started on this host can be ended with it. No shell is involved.
class ChildProcess {
 public:
  struct Options {
    std::string input;             ///< Its standard input.
    std::filesystem::path folder;  ///< To run in, if not this process's.
  };

  /// Throws an `InputError` if the program cannot be run.
  explicit ChildProcess(const Words& command, const Options& options = {});
  /// Kills what is left of the session.
  ~ChildProcess();
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// Waits up to so long for output, and returns what came on either of its streams.
  std::string read(double seconds);
  /// Its exit status once it has ended, or 128 and the signal that killed it.
  std::optional<int> status();
  void signal(int number) const;

  struct Result {
    std::optional<int> status;  ///< Nothing if the time ran out, or this process was told to stop.
    std::string output;
  };
  Result finish(double seconds);

 private:
  pid_t process_ = -1;
  int output_ = -1;
  std::optional<int> status_;
};

}  // namespace tutti

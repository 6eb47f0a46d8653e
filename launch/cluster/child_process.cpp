#include "launch/cluster/child_process.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstring>
#include <utility>

#include "core/base/error.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

int checked(int result, const char* action) {
  if (result < 0) throw IoError(fmt::format("cannot {}: {}", action, std::strerror(errno)));
  return result;
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "make a pipe");
  return ends;
}

/// Sends the cause down `failure` if it cannot.
[[noreturn]] void become(char* const* words, const std::filesystem::path& folder, int input,
                         int output, int failure) {
  setsid();
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(input, STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  if (folder.empty() || chdir(folder.c_str()) == 0) execvp(words[0], words);
  const int cause = errno;
  std::ignore = write(failure, &cause, sizeof cause);
  _exit(127);
}

}  // namespace

std::string shell_quoted(std::string_view word) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("_-./:,+@").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  std::string quoted = "'";
  for (const char letter : word)
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return quoted + "'";
}

std::string shell_command(const Words& words) {
  Words quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shell_quoted);
  return fmt::to_string(fmt::join(quoted, " "));
}

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

ChildProcess::ChildProcess(const Words& command, const Options& options) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  // A file in memory, unlike a pipe, takes any input whether or not the child reads it.
  const int input = checked(memfd_create("input", MFD_CLOEXEC), "make a file in memory");
  checked(static_cast<int>(pwrite(input, options.input.data(), options.input.size(), 0)),
          "fill a file in memory");
  const std::array output = make_pipe();
  const std::array failure = make_pipe();
  process_ = checked(fork(), "start a process");
  if (process_ == 0) become(words.data(), options.folder, input, output[1], failure[1]);

  for (const int end : {input, output[1], failure[1]}) close(end);
  output_ = output[0];
  int cause = 0;
  const bool has_failed = ::read(failure[0], &cause, sizeof cause) > 0;
  close(failure[0]);
  if (!has_failed) return;
  close(output_);
  waitpid(process_, nullptr, 0);
  throw InputError(fmt::format("cannot run {}: {}; install it, or add it to PATH", command[0],
                               std::strerror(cause)));
}

// The child is not reaped until here, so no other process can have taken its session's number.
ChildProcess::~ChildProcess() {
  std::error_code unreadable;
  for (std::filesystem::directory_iterator entry("/proc", unreadable), end; entry != end;
       entry.increment(unreadable)) {
    const std::string name = entry->path().filename();
    pid_t process = 0;
    std::from_chars(name.data(), name.data() + name.size(), process);
    if (process > 0 && getsid(process) == process_) kill(process, SIGKILL);
  }
  waitpid(process_, nullptr, 0);
  if (output_ >= 0) close(output_);
}

std::string ChildProcess::read(double seconds) {
  pollfd wanted{.fd = output_, .events = POLLIN};
  if (poll(&wanted, 1, static_cast<int>(seconds * 1e3)) <= 0) return {};
  std::string bytes(size_t{1} << 16, '\0');
  bytes.resize(std::max<ssize_t>(::read(output_, bytes.data(), bytes.size()), 0));
  if (bytes.empty()) close(std::exchange(output_, -1));
  return bytes;
}

std::optional<int> ChildProcess::status() {
  siginfo_t ending{};
  if (!status_ && waitid(P_PID, process_, &ending, WEXITED | WNOHANG | WNOWAIT) == 0 &&
      ending.si_pid != 0)
    status_ = ending.si_code == CLD_EXITED ? ending.si_status : 128 + ending.si_status;
  return status_;
}

void ChildProcess::signal(int number) const { kill(process_, number); }

ChildProcess::Result ChildProcess::finish(double seconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  std::string output;
  while (!status() && stop_signals() == 0 && std::chrono::steady_clock::now() < deadline)
    output += read(0.01);
  for (std::string rest; status() && !(rest = read(0)).empty();) output += rest;
  return {status(), output};
}

}  // namespace tutti

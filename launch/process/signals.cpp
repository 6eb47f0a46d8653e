#include "launch/process/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <boost/stacktrace.hpp>
#include <csignal>
#include <cstring>

namespace tutti {
namespace {

std::atomic<int>& stop_count() {
  static constinit std::atomic<int> count = 0;
  return count;
}

std::string& crash_subject() {
  static std::string who;
  return who;
}

void count_stop(int /*signal*/) { ++stop_count(); }

void handle(int signal, void (*handler)(int), unsigned flags) {
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = static_cast<int>(flags);
  sigaction(signal, &action, nullptr);
}

void print(std::string_view text) { std::ignore = write(STDERR_FILENO, text.data(), text.size()); }

// Naming the frames allocates, which a crash inside malloc makes unsafe. So what is safe comes
// first, and an alarm ends the process if the rest hangs.
void report_crash(int signal) {
  for (const char* piece : {"tutti: ", crash_subject().c_str(),
                            " crashed: ", static_cast<const char*>(strsignal(signal)), "\n"})
    print(piece);
  alarm(20);
  constexpr size_t kMostFrames = 64;
  print(to_string(boost::stacktrace::stacktrace(1, kMostFrames)));
  std::ignore = std::raise(signal);
}

}  // namespace

void catch_stop_signals() {
  for (const int signal : {SIGTERM, SIGUSR1, SIGINT}) handle(signal, count_stop, SA_RESTART);
}

int stop_signals() { return stop_count(); }

void stop_on_hangup() {
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) handle(SIGHUP, count_stop, SA_RESTART);
}

void let_second_interrupt_kill() { handle(SIGINT, count_stop, SA_RESTART | SA_RESETHAND); }

void survive_failed_writes() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void report_crashes(const std::string& who) {
  crash_subject() = who;
  // A stack that has overflowed has no room for the handler.
  static std::array<std::byte, size_t{1} << 18> room;
  const stack_t stack{.ss_sp = room.data(), .ss_size = room.size()};
  sigaltstack(&stack, nullptr);
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    handle(signal, report_crash, SA_ONSTACK | SA_RESETHAND);
}

}  // namespace tutti

#pragma once

// Signal handling: a graceful stop on preemption or Ctrl-C, and stack traces on crashes.

#include <string>

namespace tutti {

/// From now on SIGTERM, SIGUSR1 and SIGINT only ask this process to stop.
void catch_stop_signals();
/// How many of those have come.
int stop_signals();
/// Makes SIGHUP one of them, unless it is ignored, as under nohup.
void stop_on_hangup();
/// Lets a second SIGINT end the process, as the first would have without `catch_stop_signals`.
void let_second_interrupt_kill();

/// Has a closed pipe or a limit on file sizes fail one write, and not kill the process silently.
void survive_failed_writes();

/// Makes a crash print `who` and a stack trace before the process dies of it.
void report_crashes(const std::string& who);

}  // namespace tutti

#pragma once

// The command-line interface. It parses the arguments and dispatches to commands/.

#pragma GCC visibility push(default)
namespace tutti {

/// The whole `tutti` program; returns its exit status. A program that has added its own components
/// to the registries can hand its `main` to this.
int run_command_line(int argc, const char* const* argv);

}  // namespace tutti
#pragma GCC visibility pop

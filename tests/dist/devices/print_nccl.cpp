// Loads the real NCCL, which needs no GPU, behind a driver that only claims to have one.

#include <fmt/core.h>

#include "dist/nccl/library.h"

int main() { fmt::print("NCCL {}\n", tutti::load_nccl(0)->version()); }

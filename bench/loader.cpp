// Prints how many samples a second the loader delivers on one thread, for a config's training set:
//
//     bench_loader CONFIG [KEY=VALUE ...]
//
// It fills each of its two buffers to warm up, and then times an epoch.

#include "io/data/loader.h"

#include <fmt/core.h>

#include <chrono>

#include "io/data/data_section.h"
#include "launch/config/config_file.h"
#include "launch/config/config_options.h"

int main(int argc, char** argv) try {
  using namespace tutti;
  using Clock = std::chrono::steady_clock;
  if (argc < 2) throw InputError("usage: bench_loader CONFIG [KEY=VALUE ...]");
  const Setting config = load_config(config_options(), argv[1], {argv + 2, argv + argc});
  const Pipeline data = open_data(config["data"], 0).training;
  const Sampler sampler({.samples = data.size(),
                         .batch_size = config["train"]["batch_size"].integer(),
                         .shuffle = true},
                        data.padded_lengths());
  Loader loader(data, sampler, {});
  loader.next();
  loader.next();
  int64_t samples = 0;
  const Clock::time_point start = Clock::now();
  for (int64_t step = 0; step < sampler.steps_per_epoch(); ++step) samples += loader.next().size;
  const std::chrono::duration<double> seconds = Clock::now() - start;
  fmt::print("{:.1f}\n", static_cast<double>(samples) / seconds.count());
} catch (const std::exception& fault) {
  fmt::print(stderr, "{}\n", fault.what());
  return 2;
}

#pragma once

// A step's time on a described GPU, by the roofline model: each kernel takes as long as its
// arithmetic or its memory traffic, whichever is longer. Nothing runs, so this is an estimate.

#include "core/backends/cuda/described_gpu.h"
#include "core/base/profile.h"
#include "dist/simulation.h"
#include "train/planning/forecast.h"
#include "train/step/train_step.h"

namespace tutti {

struct GpuRoofline {
  /// The launches of one op on one set of shapes. The span has their totals.
  struct Kernels {
    Span total;
    int64_t launches = 0;
  };

  double seconds = 0;
  double waiting_seconds = 0;    ///< The part of that in which it only waits for the link.
  double mfu = 0;                ///< Model FLOPs utilisation, which leaves out what is recomputed.
  std::vector<Kernels> kernels;  ///< The slowest first.
};

GpuRoofline roofline_on(const GpuModel& gpu, bool allows_tf32, const Cluster& cluster,
                        TrainStep& step);

/// A host's own interconnect, or between hosts 400 Gbit/s for each GPU.
Link usual_link(const GpuModel& gpu, bool is_one_host);

}  // namespace tutti

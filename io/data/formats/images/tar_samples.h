#pragma once

// Groups a tar shard's members into samples, as WebDataset lays them out: a sample's files differ
// only in their extensions. They need not be neighbours, since `tar` takes a folder's in any order.

#include <optional>
#include <vector>

#include "io/data/sources/streamed_files.h"

namespace tutti {

struct TarSample {
  struct Part {
    int64_t position;  ///< In the shards.
    int64_t size;
  };

  std::string key;
  std::optional<Part> image;
  std::optional<Part> label;
};

/// The samples of one shard, in the order of their first files, by the keys `input` and `target`.
/// Every fault is an `InputError` that leaves naming the shard to the caller.
std::vector<TarSample> tar_samples(const StreamedFiles& shards, size_t shard,
                                   const Setting& settings, int version, Remarks& remarks);

}  // namespace tutti

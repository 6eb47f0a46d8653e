#pragma once

// Tokenises a corpus once, into a folder of shards. All processes that see the folder share the
// work, a block of rows at a time, and they coordinate by locks alone. So it is the same for the
// ranks of a job, the hosts that have disks of their own, and the trials of a sweep.

#include "io/data/formats/language/token_shard.h"
#include "io/data/sources/json_rows.h"

namespace tutti {

struct Tokenising {
  const Setting& settings;  ///< A format's, with `path` and `cache`.
  /// It changes with all that `encode` depends on.
  std::string recipe;
  const Tokenizer& tokenizer;
  /// It is called from several threads. An `InputError` makes the row a bad one.
  std::function<EncodedRow(const nlohmann::ordered_json&)> encode;
  bool skips_bad_rows;
};

/// A shard for each file. Unless they are skipped, a bad row is an `InputError` with its place.
std::vector<TokenShard> tokenise_files(const std::vector<std::filesystem::path>& files,
                                       const Tokenising& how);

}  // namespace tutti

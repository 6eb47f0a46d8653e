#pragma once

// The exports that are folders: a model that transformers loads, and an adapter that PEFT loads.

#include "train/state/exporters.h"

namespace tutti {

void add_hf_exporters(Registry<Exporter>& registry);

/// Whether tutti wrote a folder, and nothing has been added to it.
bool is_export(const std::filesystem::path& folder);

}  // namespace tutti

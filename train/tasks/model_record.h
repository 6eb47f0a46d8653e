#pragma once

// Each result of tutti records its preparation. This finds the record of the one that a job starts
// from, and tells whether the job keeps that model's last layer.

#include <functional>

#include "io/data/data_section.h"

namespace tutti {

using DataOpener = std::function<JobData(const std::optional<RecordedPreparation>&)>;

/// Calls `open` with the record of the config's model, or with nothing if there is none to follow.
JobData open_as_model_records(const Setting& config, Indexes* indexes, const DataOpener& open);

}  // namespace tutti

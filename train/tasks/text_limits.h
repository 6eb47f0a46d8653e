#pragma once

// Texts are padded and cut to suit the model, which is asked before the data is opened.

#include "io/data/data_section.h"

namespace tutti {

/// Opens the data of a whole resolved config.
JobData open_data_for_model(const Setting& config, Indexes* indexes);

}  // namespace tutti

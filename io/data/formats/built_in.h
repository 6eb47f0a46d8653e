#pragma once

#include "core/options/construct.h"
#include "io/data/dataset.h"

namespace tutti {

void add_idx_format(DataFormats& formats);
void add_cifar_formats(DataFormats& formats);
void add_image_folder_format(DataFormats& formats);
void add_image_pairs_format(DataFormats& formats);
void add_webdataset_format(DataFormats& formats);
void add_recordio_format(DataFormats& formats);
void add_numpy_formats(DataFormats& formats);
void add_csv_format(DataFormats& formats);
void add_libsvm_format(DataFormats& formats);
void add_token_stream_formats(DataFormats& formats);
void add_lines_format(DataFormats& formats);
void add_synthetic_formats(DataFormats& formats);

}  // namespace tutti

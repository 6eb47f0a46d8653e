#pragma once

// The formats that tutti reads. Each is one file in this folder or below it, and is listed here.

#include <array>
#include "core/options/construct.h"
#include "io/data/dataset/dataset.h"

namespace tutti {

void add_idx_format(DataFormats& formats);
void add_cifar_formats(DataFormats& formats);
void add_image_folder_format(DataFormats& formats);
void add_image_pairs_format(DataFormats& formats);
void add_webdataset_format(DataFormats& formats);
void add_recordio_format(DataFormats& formats);
void add_numpy_formats(DataFormats& formats);
void add_table_formats(DataFormats& formats);
void add_libsvm_format(DataFormats& formats);
void add_token_stream_formats(DataFormats& formats);
void add_lines_format(DataFormats& formats);
void add_corpus_formats(DataFormats& formats);
void add_tagged_format(DataFormats& formats);
void add_synthetic_formats(DataFormats& formats);

/// In the order in which the reference lists them.
inline constexpr std::array kBuiltInFormats{
    add_image_folder_format, add_image_pairs_format, add_webdataset_format,    add_recordio_format,
    add_idx_format,          add_cifar_formats,      add_numpy_formats,        add_table_formats,
    add_libsvm_format,       add_corpus_formats,     add_token_stream_formats, add_lines_format,
    add_tagged_format,       add_synthetic_formats};

}  // namespace tutti

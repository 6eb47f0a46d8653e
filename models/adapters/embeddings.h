#pragma once

// Entity embeddings, for a table's columns with too many categories to code as one-hot.

#include "autograd/module.h"

namespace tutti {

/// The embeddings of a sample's categories. All columns share one table, whose row 0 is for unknown
/// categories and counts as zeros.
struct CategoryEmbeddings {
  int64_t rows;
  int64_t columns;

  int64_t width() const;
  /// The type of a sample's features, with the embeddings joined to their end.
  TensorType joined(const TensorType& features) const {
    return {features.dtype, {features.count() + (columns * width())}};
  }
};

/// The model takes those joined features. The result takes `input` and `categories`.
std::unique_ptr<Module> with_embeddings(std::unique_ptr<Module> model,
                                        const CategoryEmbeddings& embeddings);

}  // namespace tutti

#include "core/base/dtype.h"

#include <array>

namespace tutti {
namespace {

struct Row {
  std::string_view name;
  size_t size;
};

constexpr auto kRows = std::to_array<Row>({{"bool", 1},
                                           {"int8", 1},
                                           {"int16", 2},
                                           {"int32", 4},
                                           {"int64", 8},
                                           {"uint8", 1},
                                           {"uint16", 2},
                                           {"uint32", 4},
                                           {"uint64", 8},
                                           {"float16", 2},
                                           {"bfloat16", 2},
                                           {"float32", 4},
                                           {"float64", 8}});
static_assert(kRows.size() == static_cast<size_t>(DType::float64) + 1);

}  // namespace

size_t size_of(DType dtype) { return kRows[static_cast<size_t>(dtype)].size; }
std::string_view name_of(DType dtype) { return kRows[static_cast<size_t>(dtype)].name; }

}  // namespace tutti

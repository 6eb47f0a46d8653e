#include "io/data/formats/built_in.h"

namespace tutti {

DataFormats& data_formats() {
  static DataFormats formats = [] {
    DataFormats known("data format", "format");
    for (const auto add : kBuiltInFormats) add(known);
    return known;
  }();
  return formats;
}

}  // namespace tutti

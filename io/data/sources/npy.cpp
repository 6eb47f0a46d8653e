#include "io/data/sources/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "core/base/error.h"
#include "core/base/layout.h"
#include "io/files/tensor_file.h"

namespace tutti {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64;  // NumPy's own limit.

constexpr auto kTypeCodes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::boolean},
    {"i1", DType::int8},
    {"i2", DType::int16},
    {"i4", DType::int32},
    {"i8", DType::int64},
    {"u1", DType::uint8},
    {"u2", DType::uint16},
    {"u4", DType::uint32},
    {"u8", DType::uint64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
});

struct Header {
  TensorType type;
  bool is_big_endian = false;
  bool is_fortran_order = false;
};

[[noreturn]] void throw_malformed() { throw InputError("its header is damaged; save it again"); }

void skip(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

std::string_view take(std::string_view& text, size_t count) {
  if (count > text.size()) throw InputError("the file is cut short; copy or save it again");
  const std::string_view taken = text.substr(0, count);
  text.remove_prefix(count);
  return taken;
}

/// The header's text from a key's value on. The header is a Python literal:
/// {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 784), }
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) throw_malformed();
  header.remove_prefix(at + key.size());
  skip(header, "'\": ");
  return header;
}

Shape parse_shape(std::string_view text) {
  if (!text.starts_with('(')) throw_malformed();
  Shape shape;
  // Python 2 wrote an L after each number.
  for (skip(text, "( "); !text.starts_with(')'); skip(text, "L, ")) {
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc() || shape.size() > kMaxRank) throw_malformed();
    text.remove_prefix(end - text.data());
  }
  return shape;
}

Header parse_npy_header(std::string_view text) {
  std::string_view code = value_of(text, "descr");
  const bool is_record = code.starts_with('[');
  code = code.substr(0, code.find_first_of("'\""));
  const bool is_big_endian = code.starts_with('>');
  skip(code, "<>|=");
  const auto* found =
      std::ranges::find(kTypeCodes, code, [](const auto& row) { return row.first; });
  if (found == kTypeCodes.end()) {
    throw InputError(
        fmt::format("its elements are {}, not plain numbers; save array.astype('float32') instead",
                    is_record ? "records" : fmt::format("of NumPy's type '{:.16}'", code)));
  }
  const std::string_view order = value_of(text, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) throw_malformed();
  return {.type = {found->second, parse_shape(value_of(text, "shape"))},
          .is_big_endian = is_big_endian,
          .is_fortran_order = order.starts_with("True")};
}

/// Removes all that comes before the elements.
Header take_header(std::string_view& content) {
  if (content.starts_with("PK")) {
    throw InputError("this is an .npz archive; use 'format: npz'");
  }
  if (take(content, kNpyMagic.size()) != kNpyMagic) {
    throw InputError("this is not a .npy file; check 'format'");
  }
  const int version = static_cast<uint8_t>(take(content, 2).front());
  if (version < 1 || version > 3) {
    throw InputError(fmt::format("it has .npy version {}, and 1 to 3 are read", version));
  }
  const std::string_view length_bytes = take(content, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return parse_npy_header(take(content, length));
}

SharedBytes converted(const Header& header, std::string_view elements) {
  const Shape& shape = header.type.shape;
  Axes order = all_axes(shape.size());
  if (header.is_fortran_order) std::ranges::reverse(order);
  const Strides strides = dense_layout(shape, order).strides;
  const size_t width = size_of(header.type.dtype);
  return make_bytes(elements.size(), [&](char* out) {
    for_each_index(shape, [&](const Shape& index) {
      const char* in = elements.data() + (offset_of(index, strides) * width);
      out = header.is_big_endian ? std::reverse_copy(in, in + width, out)
                                 : std::copy(in, in + width, out);
    });
  });
}

}  // namespace

StoredArray read_npy(const std::filesystem::path& path) {
  const MappedFile file = map_data_file(path);
  StoredArray array = parse_npy(file.bytes);
  array.is_cut = file.is_cut;
  return array;
}

StoredArray parse_npy(const SharedBytes& file) {
  std::string_view elements = file.view();
  const Header header = take_header(elements);
  if (elements.size() != header.type.bytes()) {
    throw InputError(fmt::format("the file is {}: {} takes {} bytes, and it has {}; save it again",
                                 elements.size() < header.type.bytes() ? "cut short" : "too long",
                                 to_string(header.type), header.type.bytes(), elements.size()));
  }
  if (header.is_big_endian || header.is_fortran_order) {
    return {header.type, converted(header, elements)};
  }
  return {header.type, file.from(file.size - elements.size())};
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const Tensor data = tensor.to(cpu_backend());
  const auto* code =
      std::ranges::find(kTypeCodes, data.dtype(), [](const auto& row) { return row.second; });
  if (code == kTypeCodes.end()) throw Error(fmt::format("NumPy has no {}", name_of(data.dtype())));
  std::string text =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}", code->first,
                  fmt::join(data.shape(), ", "), data.rank() == 1 ? "," : "");
  constexpr int64_t kBeforeText = 10;  // The magic, the version and the text's length.
  text.resize(round_up(kBeforeText + std::ssize(text) + 1, 64) - kBeforeText - 1, ' ');
  text += '\n';
  const std::array<char, 4> sizes{1, 0, static_cast<char>(text.size() % 256),
                                  static_cast<char>(text.size() / 256)};
  write_file_atomically(path, [&](const Sink& sink) {
    sink(std::string(kNpyMagic).append(sizes.data(), sizes.size()) + text);
    write_elements(data, sink);
  });
}

}  // namespace tutti

#pragma once

// The common base of the formats of tables and `libsvm`.

#include <fmt/core.h>

#include "io/data/dataset/dataset.h"
#include "io/data/sources/streamed_files.h"

namespace tutti {

/// A dataset with a row of a text file for each sample, which is parsed whenever it is read.
class RowDataset : public Dataset {
 public:
  int64_t size() const final { return std::ssize(index_->columns[position]); }
  void read(int64_t sample, size_t field, std::byte* out) const final {
    std::vector<std::byte*> addresses(fields().size());
    addresses[field] = out;
    read_fields(sample, addresses);
  }
  void read_fields(int64_t sample, std::span<std::byte* const> out) const final {
    try {
      read_row(sample, row(*index_, sample), out);
    } catch (const BadSample& fault) {
      throw BadSample(fmt::format("{}: {}", locate(sample, 0), fault.what()));
    }
  }
  std::string locate(int64_t sample, size_t /*field*/) const final {
    return place(file_of(*index_, sample), index_->columns[line][sample]);
  }
  std::string fingerprint() const final {
    return fmt::format("{} rows, {:016x}", size(), files_.checksum());
  }
  FileList files() const override { return files_.list(); }
  Remarks remarks() const override { return index_->remarks; }

  // For the pass that makes the index.

  /// The index's first columns. A format may add its own.
  enum Column : uint8_t { position, bytes, line, own_columns };

  const StreamedFiles& source() const { return files_; }
  static void add_row(Index& index, int64_t start, int64_t end, int64_t line_number) {
    index.columns[position].push_back(start);
    index.columns[bytes].push_back(end - start);
    index.columns[line].push_back(line_number);
  }
  std::string row(const Index& index, int64_t sample) const {
    return files_.read(index.columns[position][sample], index.columns[bytes][sample]);
  }
  size_t file_of(const Index& index, int64_t sample) const {
    return files_.file_at(index.columns[position][sample]);
  }

 protected:
  explicit RowDataset(const Setting& paths,
                      const StreamedFiles::Converter& convert = std::identity())
      : files_(paths, convert) {}

  /// Its `BadSample` leaves the place to the caller.
  virtual void read_row(int64_t sample, std::string_view text,
                        std::span<std::byte* const> out) const = 0;

  /// A row's numbers, in the type that `Opening::wants_float64` asks for.
  static Field dense_field(std::string name, int64_t width, const Opening& opening) {
    return {.name = std::move(name),
            .type = {opening.wants_float64 ? DType::float64 : DType::float32, {width}},
            .is_downcast = opening.wants_float64};
  }

  const Index& index() const { return *index_; }
  void set_index(std::shared_ptr<const Index> index) { index_ = std::move(index); }

  virtual std::string place(size_t file, int64_t line_number) const {
    return fmt::format("{}:{}", files_.path(file).string(), line_number);
  }

 private:
  StreamedFiles files_;
  std::shared_ptr<const Index> index_;
};

}  // namespace tutti

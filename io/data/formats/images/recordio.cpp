// MXNet's RecordIO. A chunk is a magic word, a word with a flag in its top 3 bits and the length
// below, and a payload padded to 4 bytes. A writer cuts a record into parts wherever it holds the
// magic word, and drops that.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "io/data/dataset/labels.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/formats/images/image_dataset.h"
#include "io/data/sources/file_set.h"
#include "io/data/sources/streamed_files.h"

namespace tutti {
namespace {

constexpr std::string_view kMagic = "\x0A\x23\xD7\xCE";
constexpr int64_t kChunkHeaderBytes = 8;
constexpr uint32_t kMaxLabels = 1 << 16;

enum class Part : uint8_t { whole, first, middle, last };

/// What an image's record begins with. If there is a `count`, so many labels follow it.
struct ImageRecord {
  uint32_t count;
  float label;
  std::array<uint64_t, 2> ids;

  size_t image_offset() const { return sizeof(ImageRecord) + (size_t{count} * sizeof(float)); }
};
static_assert(sizeof(ImageRecord) == 24);

ImageRecord header_of(std::string_view payload) {
  ImageRecord header{};
  if (payload.size() < sizeof header) throw BadSample("the record is too short for its header");
  std::memcpy(&header, payload.data(), sizeof header);
  if (header.count > kMaxLabels)
    throw BadSample(fmt::format("a record may have at most {} labels", kMaxLabels));
  return header;
}

class RecordIo final : public ImageDataset {
 public:
  RecordIo(const Setting& settings, const Opening& opening)
      : files_(settings["path"]),
        index_(opening.index(
            settings, [&] { return stamp(); }, [&] { return scan(settings, opening); })),
        label_count_(index_->facts["labels"].integer()) {
    describe_images(settings, opening);
    Field target = numeric_target(index_->facts["classes"]);
    if (label_count_ > 1) target.type.shape = {label_count_};
    add_target(std::move(target));
  }

  int64_t size() const override { return std::ssize(index_->columns[0]); }
  FileList files() const override { return files_.list(); }
  Remarks remarks() const override { return index_->remarks; }
  std::string fingerprint() const override {
    return fmt::format("{} records, {:016x}", size(), files_.checksum());
  }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    return place(index_->columns[0], sample);
  }

 private:
  struct Found {
    std::string payload;
    int64_t end;
  };

  std::string image_file(int64_t sample, int64_t limit) const override {
    const int64_t most_before =
        sizeof(ImageRecord) + (std::max<int64_t>(label_count_, 1) * sizeof(float));
    std::string payload = read_record(index_->columns[0][sample], most_before + limit).payload;
    check_image_bytes(std::ssize(payload));
    return std::move(payload.erase(0, header_of(payload).image_offset()));
  }

  std::filesystem::path index_file(size_t file) const {
    return std::filesystem::path(files_.path(file)).replace_extension(".idx");
  }
  std::string stamp() const {
    std::string stamp = files_.stamp();
    for (size_t file = 0; file < files_.count(); ++file) stamp += file_stamp(index_file(file));
    return stamp;
  }

  std::string place(const std::vector<int64_t>& positions, int64_t sample) const {
    const size_t file = files_.file_at(positions[sample]);
    const auto first = std::ranges::partition_point(
        positions, [&](int64_t position) { return position < files_.start(file); });
    return fmt::format("{}, record {} at byte {}", files_.path(file).string(),
                       sample - (first - positions.begin()),
                       positions[sample] - files_.start(file));
  }

  /// At most `limit` bytes of the record at a position, and where the next one begins.
  Found read_record(int64_t position, int64_t limit) const {
    const int64_t file_end = files_.start(files_.file_at(position) + 1);
    Found record{{}, position};
    for (bool goes_on = false;; goes_on = true) {
      if (file_end - record.end < kChunkHeaderBytes) throw BadSample("the file is cut short");
      const std::string header = files_.read(record.end, kChunkHeaderBytes);
      uint32_t word = 0;
      std::memcpy(&word, &header[kMagic.size()], sizeof word);
      const auto part = static_cast<Part>(word >> 29);
      const int64_t length = word & ((1U << 29) - 1);
      if (!header.starts_with(kMagic) || part > Part::last || (part >= Part::middle) != goes_on)
        throw BadSample("no record begins here, so the file is damaged or is not RecordIO");
      record.end += kChunkHeaderBytes;
      if (length > file_end - record.end) throw BadSample("the file is cut short");
      const auto room = [&] { return std::max<int64_t>(limit - std::ssize(record.payload), 0); };
      if (goes_on) record.payload += kMagic.substr(0, room());
      record.payload += files_.read(record.end, std::min(length, room()));
      record.end += round_up(length, 4);
      if (part == Part::whole || part == Part::last) return record;
    }
  }

  std::vector<float> read_labels(int64_t position) const {
    const ImageRecord header = header_of(read_record(position, sizeof(ImageRecord)).payload);
    if (header.count == 0) return {header.label};
    const std::string start =
        read_record(position, static_cast<int64_t>(header.image_offset())).payload;
    if (start.size() < header.image_offset())
      throw BadSample("the record is too short for its labels");
    std::vector<float> labels(header.count);
    std::memcpy(labels.data(), &start[sizeof header], labels.size() * sizeof(float));
    return labels;
  }

  static void require_count(const std::vector<float>& labels, int64_t count) {
    if (std::ssize(labels) == count) return;
    throw BadSample(fmt::format("it has {} labels, and the first has {}", labels.size(), count));
  }

  void read_target(int64_t sample, std::byte* out) const override {
    try {
      const std::vector<float> labels = read_labels(index_->columns[0][sample]);
      require_count(labels, label_count_);
      for (size_t i = 0; i < labels.size(); ++i)
        write_target(fields().back(), labels[i], out + (i * sizeof(float)));
    } catch (const BadSample& fault) {
      throw BadSample(fmt::format("{}: {}", locate(sample, 1), fault.what()));
    }
  }

  /// Each line of an `.idx` file is a key, a tab and an offset.
  void add_listed(size_t file, std::vector<int64_t>& positions) const {
    const SharedBytes listing = map_file(index_file(file));
    std::string_view rest = listing.view();
    const auto before = std::ssize(positions);
    for (int64_t number = 1; !rest.empty(); ++number) {
      const std::string_view line = trimmed(take_line(rest));
      if (line.empty()) continue;
      const size_t tab = line.find('\t');
      const double offset = parse_number(line.substr(tab + 1)).value_or(-1);
      if (tab == std::string_view::npos || offset < 0 ||
          offset >= static_cast<double>(files_.size(file))) {
        throw InputError(
            fmt::format("{}:{}: expected a key, a tab and an offset within {}; is that cut short?",
                        index_file(file).string(), number, files_.path(file).filename().string()));
      }
      positions.push_back(files_.start(file) + static_cast<int64_t>(offset));
    }
    std::sort(positions.begin() + before, positions.end());
  }

  void add_walked(size_t file, std::vector<int64_t>& positions) const {
    for (int64_t next = files_.start(file); next < files_.start(file + 1);) {
      positions.push_back(next);
      try {
        next = read_record(next, 0).end;
      } catch (const BadSample& fault) {
        throw InputError(
            fmt::format("{}: {}", place(positions, std::ssize(positions) - 1), fault.what()));
      }
    }
  }

  /// Counts the records between and after those that an `.idx` file lists.
  void count_unlisted(size_t file, std::span<const int64_t> listed, Remarks& remarks) const {
    try {
      for (int64_t next = files_.start(file); next < files_.start(file + 1);
           next = read_record(next, 0).end) {
        if (std::ranges::binary_search(listed, next)) continue;
        tally(remarks, "records left out because no .idx lists them",
              fmt::format("{}, at byte {}", files_.path(file).string(), next - files_.start(file)));
      }
    } catch (const BadSample&) {
      return;  // A damaged record is reported if it is listed.
    }
  }

  /// InsightFace keeps ranges of identities in records that end after their labels.
  bool is_without_image(int64_t position) const {
    try {
      const ImageRecord header = header_of(read_record(position, sizeof(ImageRecord)).payload);
      const auto offset = static_cast<int64_t>(header.image_offset());
      return header.count > 0 && std::ssize(read_record(position, offset + 1).payload) == offset;
    } catch (const BadSample&) {
      return false;
    }
  }

  Index scan(const Setting& settings, const Opening& opening) const {
    std::vector<int64_t> positions;
    Remarks remarks;
    for (size_t file = 0; file < files_.count(); ++file) {
      require_bare(files_.head(file, 16), files_.path(file), settings["path"]);
      if (exists(index_file(file))) {
        add_listed(file, positions);
        count_unlisted(file, positions, remarks);
      } else {
        add_walked(file, positions);
      }
    }
    std::erase_if(positions, [&](int64_t position) {
      if (opening.version == 1 || !is_without_image(position)) return false;
      const size_t file = files_.file_at(position);
      tally(
          remarks, "records left out for lack of an image",
          fmt::format("{}, at byte {}", files_.path(file).string(), position - files_.start(file)));
      return true;
    });
    if (positions.empty()) settings["path"].reject("these files hold no records of images");
    NumericTargets targets;
    int64_t count = 0;
    for (int64_t sample = 0; sample < std::ssize(positions); ++sample) {
      try {
        const std::vector<float> labels = read_labels(positions[sample]);
        if (count == 0) count = std::ssize(labels);
        require_count(labels, count);
        targets.add(labels.front());
      } catch (const BadSample& fault) {
        opening.tolerate(place(positions, sample), fault);
      }
    }
    Index index{.facts = Setting::map(
                    {{"labels", count}, {"classes", count == 1 ? targets.classes() : Setting()}}),
                .remarks = std::move(remarks)};
    index.columns.push_back(std::move(positions));
    return index;
  }

  StreamedFiles files_;
  std::shared_ptr<const Index> index_;
  int64_t label_count_;
};

}  // namespace

void add_recordio_format(DataFormats& formats) {
  formats.add(
      {"recordio", "MXNet's `.rec` files of images. An `.idx` beside one says which records count.",
       with_image_options({file_set_option()}), FormatTraits{.parses_samples = true}},
      construct<RecordIo>);
}

}  // namespace tutti

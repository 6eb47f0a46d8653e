// The binary versions of CIFAR: one or two bytes of labels, then planes of red, green and blue.

#include <fmt/core.h>

#include "io/data/dataset/words.h"
#include "io/data/formats/built_in.h"
#include "io/data/sources/file_set.h"
#include "io/data/sources/streamed_files.h"

namespace tutti {
namespace {

constexpr int64_t kSide = 32;
constexpr int64_t kArea = kSide * kSide;

struct Labelling {
  int64_t bytes;
  int64_t place;  ///< Among those.
  size_t classes;
  const char* names_file;
};

Labelling labelling_of(const Setting& settings) {
  if (settings["format"].is("cifar10")) return {1, 0, 10, "batches.meta.txt"};
  if (settings["label"].is("coarse")) return {2, 0, 20, "coarse_label_names.txt"};
  return {2, 1, 100, "fine_label_names.txt"};
}

class Cifar final : public Dataset {
 public:
  Cifar(const Setting& settings, const Opening& /*opening*/)
      : files_(settings["path"]),
        labelling_(labelling_of(settings)),
        record_bytes_(labelling_.bytes + (3 * kArea)),
        fields_{{.name = "input", .type = {DType::uint8, {kSide, kSide, 3}}, .is_pixels = true},
                {.name = "target",
                 .role = Field::Role::target,
                 .type = {DType::int64, {}},
                 .class_names = read_names()}} {
    for (size_t file = 0; file < files_.count(); ++file) {
      if (files_.size(file) > 0 && files_.size(file) % record_bytes_ == 0) continue;
      require_bare(files_.head(file, 16), files_.path(file), settings["path"]);
      settings["path"].reject(fmt::format(
          "{} has {} bytes, which is not whole records of {}; it is cut short, or is not of the "
          "binary version of {}",
          files_.path(file).string(), files_.size(file), record_bytes_, settings["format"].text()));
    }
  }

  int64_t size() const override { return files_.start(files_.count()) / record_bytes_; }
  const Fields& fields() const override { return fields_; }

  void read(int64_t sample, size_t field, std::byte* out) const override {
    const int64_t start = sample * record_bytes_;
    if (field == 1) {
      *reinterpret_cast<int64_t*>(out) =
          static_cast<uint8_t>(files_.read(start + labelling_.place, 1)[0]);
      return;
    }
    const std::string planes = files_.read(start + labelling_.bytes, 3 * kArea);
    const auto* in = reinterpret_cast<const std::byte*>(planes.data());
    for (int64_t i = 0; i < kArea; ++i) {
      for (int64_t channel = 0; channel < 3; ++channel) *out++ = in[(channel * kArea) + i];
    }
  }

  FileList files() const override { return files_.list(); }
  std::string fingerprint() const override {
    return fmt::format("{} images, {:016x}", size(), files_.checksum());
  }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    const size_t file = files_.file_at(sample * record_bytes_);
    return fmt::format("{}, record {}", files_.path(file).string(),
                       sample - (files_.start(file) / record_bytes_));
  }

 private:
  std::vector<std::string> read_names() const {
    const std::filesystem::path file = files_.path(0).parent_path() / labelling_.names_file;
    const std::string text = exists(file) ? read_file(file, 1 << 16) : "";
    std::vector<std::string> names;
    for (std::string_view rest = text; !rest.empty();) {
      if (const auto name = trimmed(take_line(rest)); !name.empty()) names.emplace_back(name);
    }
    if (!names.empty() && names.size() != labelling_.classes) {
      throw InputError(fmt::format("{} names {} classes instead of {}", file.string(), names.size(),
                                   labelling_.classes));
    }
    return names;
  }

  StreamedFiles files_;
  Labelling labelling_;
  int64_t record_bytes_;
  Fields fields_;
};

}  // namespace

void add_cifar_formats(DataFormats& formats) {
  formats.add({"cifar10", "The binary version of CIFAR-10.", {file_set_option()}},
              construct<Cifar>);
  formats.add(
      {"cifar100",
       "The binary version of CIFAR-100.",
       {file_set_option(),
        option::choice("label", "100 classes, or 20.", {"fine", "coarse"}).defaults_to("fine")},
       FormatTraits{.inherited_keys = {"label"}}},
      construct<Cifar>);
}

}  // namespace tutti

#include "io/data/sources/plain_copy.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unicode/ucnv.h>

#include <algorithm>
#include <array>

#include "core/base/cache_folder.h"
#include "core/base/error.h"
#include "io/data/sources/archive_reader.h"
#include "io/data/sources/file_set.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

/// It goes up with any change to what a file is converted to.
constexpr int kCopyVersion = 1;

void read_unpacked(const std::filesystem::path& source, const Sink& sink) {
  try {
    ArchiveReader reader = ArchiveReader::stream(source);
    for (std::string_view piece; !(piece = reader.read_piece()).empty();) sink(piece);
  } catch (const InputError& fault) {
    throw InputError(fmt::format("{}: {}", source.string(), fault.what()));
  }
}

class Utf8Transcoder {
 public:
  Utf8Transcoder(const char* name, const Setting& blamed)
      : name_(name), from_(ucnv_open(name, &status_)), to_(ucnv_open("UTF-8", &status_)) {
    if (U_FAILURE(status_) != 0)
      blamed.reject("there is no such encoding; it has a name such as windows-1252 or shift_jis");
    ucnv_setToUCallBack(from_.getAlias(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr,
                        &status_);
  }

  /// An empty piece ends the text.
  void add(std::string_view piece, const Sink& sink) {
    const char* next = piece.empty() ? "" : piece.data();
    const char* end = next + piece.size();
    do {
      char* filled = out_.data();
      status_ = U_ZERO_ERROR;
      ucnv_convertEx(to_.getAlias(), from_.getAlias(), &filled, out_.data() + out_.size(), &next,
                     end, pivot_.data(), &pivot_read_, &pivot_written_,
                     pivot_.data() + pivot_.size(), 0, static_cast<UBool>(piece.empty()), &status_);
      line_ += std::count(out_.data(), filled, '\n');
      sink({out_.data(), filled});
    } while (status_ == U_BUFFER_OVERFLOW_ERROR);
    if (U_FAILURE(status_) != 0)
      throw InputError(fmt::format("line {} is not in {}; check 'encoding'", line_, name_));
  }

 private:
  std::string name_;
  UErrorCode status_ = U_ZERO_ERROR;
  icu::LocalUConverterPointer from_;
  icu::LocalUConverterPointer to_;
  std::array<UChar, 4096> pivot_{};
  UChar* pivot_read_ = pivot_.data();
  UChar* pivot_written_ = pivot_.data();
  std::vector<char> out_ = std::vector<char>(size_t{1} << 16);
  int64_t line_ = 1;
};

}  // namespace

std::filesystem::path plain_copy(const std::filesystem::path& source, std::string_view recipe,
                                 const Content& content) {
  const std::filesystem::path root = cache_folder("tutti/copies");
  if (root.empty())
    throw InputError(source.string() +
                     " needs a plain copy; set XDG_CACHE_HOME to a folder with room for it");
  const std::filesystem::path folder =
      root /
      fmt::format("{:016x}", checksum(fmt::format("{} {}", absolute(source).string(), recipe)));
  std::filesystem::path copy =
      folder /
      fmt::format("{:016x}", checksum(fmt::format("{} {}", kCopyVersion, change_stamp(source))));
  std::error_code shows_when_opening;
  if (exists(copy, shows_when_opening)) return copy;
  create_directories(folder, shows_when_opening);
  // Where there are no locks, several ranks make the same copy.
  const File lock(folder.native() + ".lock", O_RDWR | O_CREAT, Access::owner);
  const bool is_alone = flock(lock.descriptor(), LOCK_EX) == 0;
  if (exists(copy)) return copy;
  for (const auto& stale : std::filesystem::directory_iterator(folder)) {
    if (is_alone) remove(stale, shows_when_opening);
  }
  const auto buffered = [&](const Sink& sink) {
    constexpr size_t kBufferBytes = size_t{1} << 20;
    std::string buffer;
    content([&](std::string_view piece) {
      if (buffer.append(piece).size() < kBufferBytes) return;
      sink(buffer);
      buffer.clear();
    });
    sink(buffer);
  };
  write_file_atomically(copy, buffered, Access::owner);
  return copy;
}

std::filesystem::path unpacked(const std::filesystem::path& source) {
  if (!is_compressed(read_file(source, 16))) return source;
  return plain_copy(source, "unpacked", [&](const Sink& sink) { read_unpacked(source, sink); });
}

std::filesystem::path as_utf8(const std::filesystem::path& source, const Setting& encoding) {
  std::filesystem::path bare = unpacked(source);
  const std::string start = read_file(bare, 4);
  UErrorCode status = U_ZERO_ERROR;
  const char* marked = ucnv_detectUnicodeSignature(start.data(), static_cast<int32_t>(start.size()),
                                                   nullptr, &status);
  const bool is_marked = marked != nullptr && (start[0] & 0x80) != 0;
  if (is_marked ? marked == std::string_view("UTF-8") : encoding.is_null()) return bare;
  const char* name = is_marked ? marked : encoding.text().c_str();
  Utf8Transcoder transcoder(name, encoding);
  return plain_copy(source, name, [&](const Sink& sink) {
    read_unpacked(source, [&](std::string_view piece) { transcoder.add(piece, sink); });
    try {
      transcoder.add({}, sink);
    } catch (const InputError& fault) {
      throw InputError(fmt::format("{}: {}", source.string(), fault.what()));
    }
  });
}

}  // namespace tutti

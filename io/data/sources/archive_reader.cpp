#include "io/data/sources/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>
#include <zlib.h>

#include "core/base/error.h"
#include "io/files/file.h"

namespace tutti {
namespace {

[[noreturn]] void refuse_archive(std::string_view cause) {
  throw InputError(fmt::format("the archive is damaged, cut short or of another kind ({})", cause));
}

}  // namespace

ArchiveReader::ArchiveReader() : archive_(archive_read_new(), archive_read_free) {}

ArchiveReader ArchiveReader::tar(const std::filesystem::path& path, Extent extent) {
  constexpr size_t kBlockBytes = 4096;  // Only headers are read, and the rest is sought past.
  ArchiveReader reader;
  archive_read_support_format_tar(reader.archive_.get());
  if (extent == Extent::concatenated)
    reader.check(archive_read_set_format_option(reader.archive_.get(), "tar",
                                                "read_concatenated_archives", "1"));
  reader.check(archive_read_open_filename(reader.archive_.get(), path.c_str(), kBlockBytes));
  return reader;
}

ArchiveReader ArchiveReader::zip(std::string_view bytes) {
  ArchiveReader reader;
  archive_read_support_format_zip_seekable(reader.archive_.get());
  reader.check(archive_read_open_memory(reader.archive_.get(), bytes.data(), bytes.size()));
  return reader;
}

ArchiveReader ArchiveReader::stream(const std::filesystem::path& path) {
  constexpr size_t kBlockBytes = 1 << 16;
  ArchiveReader reader;
  // libarchive would not check gzip's CRC.
  if (read_file(path, 2) == "\x1F\x8B") {
    reader.gzip_ = {gzopen(path.c_str(), "rbe"), gzclose};
    reader.buffer_.resize(kBlockBytes);
    return reader;
  }
  for (const auto support : {archive_read_support_filter_zstd, archive_read_support_filter_xz,
                             archive_read_support_filter_bzip2, archive_read_support_format_raw,
                             archive_read_support_format_empty})
    support(reader.archive_.get());
  reader.check(archive_read_open_filename(reader.archive_.get(), path.c_str(), kBlockBytes));
  reader.is_empty_ = !reader.next();
  return reader;
}

void ArchiveReader::check(int status) const {
  if (status >= ARCHIVE_WARN) return;
  const char* cause = archive_error_string(archive_.get());
  refuse_archive(cause != nullptr ? cause : "it cannot be read");
}

std::optional<ArchiveReader::Member> ArchiveReader::next() {
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    // Trying again would pass over a damaged header, and its sample with it.
    check(status == ARCHIVE_RETRY ? ARCHIVE_FATAL : status);
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr) name = archive_entry_pathname_utf8(entry);
    if (name == nullptr)
      throw InputError("a member's name cannot be read; pack it again with names in UTF-8");
    const char* link = archive_entry_hardlink(entry);
    const auto type = archive_entry_filetype(entry);
    if (link == nullptr && type != AE_IFREG && type != AE_IFLNK) continue;
    return Member{name, archive_entry_size(entry), archive_filter_bytes(archive_.get(), 0),
                  link == nullptr ? "" : link, type == AE_IFLNK};
  }
}

std::string_view ArchiveReader::read_piece() {
  if (gzip_) {
    const int size = gzread(gzip_.get(), buffer_.data(), buffer_.size());
    int fault = Z_OK;
    const std::string_view cause = gzerror(gzip_.get(), &fault);
    if (size <= 0 && fault != Z_OK) refuse_archive(cause.substr(cause.rfind(": ") + 2));
    return {buffer_.data(), static_cast<size_t>(size)};
  }
  const void* piece = nullptr;
  size_t size = 0;
  la_int64_t offset = 0;
  int status = is_empty_ ? ARCHIVE_EOF : ARCHIVE_OK;
  while (size == 0 && status == ARCHIVE_OK)
    status = archive_read_data_block(archive_.get(), &piece, &size, &offset);
  // A checksum that does not match is only a warning to libarchive.
  check(status == ARCHIVE_WARN ? ARCHIVE_FATAL : status);
  return {static_cast<const char*>(piece), size};
}

}  // namespace tutti

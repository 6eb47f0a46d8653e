#include "io/data/formats/images/image_files.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "io/files/checksum.h"
#include "io/files/file.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

bool is_readable_file(const fs::path& path) {
  std::error_code dangling;
  return fs::is_regular_file(path, dangling) && ::access(path.c_str(), R_OK) == 0;
}

std::vector<fs::path> existing_folders(const std::vector<Setting>& keys) {
  std::vector<fs::path> folders;
  for (const Setting& key : keys) {
    std::error_code missing;
    if (!fs::is_directory(folders.emplace_back(key.path()), missing))
      key.reject(fmt::format("there is no folder {}; check the path", key.path().string()));
  }
  return folders;
}

}  // namespace

std::vector<fs::directory_entry> entries_of(const fs::path& folder) {
  std::vector<fs::directory_entry> entries;
  std::error_code error;
  for (fs::directory_iterator next(folder, error), end; !error && next != end;
       next.increment(error)) {
    if (!is_hidden(next->path().filename())) entries.push_back(*next);
  }
  if (error) {
    throw InputError(
        fmt::format("cannot list {}: {}; check the path", folder.string(), error.message()));
  }
  std::ranges::sort(entries, {}, [](const fs::directory_entry& entry) -> const std::string& {
    return entry.path().native();
  });
  return entries;
}

bool is_folder(const fs::directory_entry& entry) {
  std::error_code dangling;
  return entry.is_directory(dangling);
}

bool is_image(const fs::path& path, Remarks& remarks) {
  if (has_image_extension(path) ||
      (is_readable_file(path) && Image::recognizes(read_file(path, Image::kSignatureBytes))))
    return true;
  const auto notes = {".txt", ".md", ".csv", ".json", ".xml", ".yaml", ".db", ".ini"};
  if (std::ranges::none_of(notes, [&](const char* end) { return has_extension(path, end); }))
    tally(remarks, "files passed over as not images", path.native());
  return false;
}

void walk_images(const fs::path& folder, const std::string& prefix, Remarks& remarks,
                 const std::function<void(const std::string&)>& visit, int depth) {
  constexpr int kMaxDepth = 32;
  if (depth > kMaxDepth) {
    throw InputError(fmt::format("{}: folders may nest at most {} deep; does a link lead back up?",
                                 folder.string(), kMaxDepth));
  }
  for (const fs::directory_entry& entry : entries_of(folder)) {
    const std::string name = prefix + entry.path().filename().native();
    if (is_folder(entry)) {
      walk_images(entry, name + '/', remarks, visit, depth + 1);
    } else if (is_image(entry.path(), remarks)) {
      visit(name);
    }
  }
}

std::string read_image_file(const fs::path& path, int64_t limit) {
  if (::access(path.c_str(), R_OK) != 0 && (errno == ENOENT || errno == EACCES))
    throw BadSample(std::generic_category().message(errno));
  // A failing disk is not a bad sample, and shows when the file is opened.
  if (std::error_code fault; !fs::is_regular_file(path, fault) && !fault)
    throw BadSample("it is not a regular file");
  const File file(path, O_RDONLY | O_NONBLOCK);
  const int64_t size = file.size();
  check_image_bytes(size);
  return file.read_at(0, std::min(size, limit));
}

bool is_bad_image_file(const fs::path& path) {
  try {
    const Image image(read_image_file(path));
    return false;
  } catch (const BadSample&) {
    return true;
  }
}

ImageFiles::ImageFiles(const Setting& settings, const Opening& opening,
                       const std::vector<Setting>& folders,
                       const std::function<std::string()>& stamp,
                       const std::function<Index()>& list)
    : roots_(existing_folders(folders)), index_(opening.index(settings, stamp, list)) {}

std::string ImageFiles::fingerprint() const {
  constexpr int64_t kProbes = 64;
  const int64_t probes = std::min(size(), kProbes);
  std::string seen = std::to_string(checksum(index_->text));
  for (int64_t i = 0; i < probes; ++i) {
    for (size_t field = 0; field < roots_.size(); ++field) {
      const fs::path path = path_of(i * size() / probes, field);
      if (is_readable_file(path)) seen += read_file(path, 4096);
    }
  }
  return fmt::format("{} images, {:016x}", size(), checksum(seen));
}

FileList ImageFiles::files() const {
  const auto path = [this](int64_t file) {
    return path_of(file / std::ssize(roots_), file % std::ssize(roots_));
  };
  return {size() * std::ssize(roots_), path,
          [path](int64_t file) { return is_bad_image_file(path(file)); }};
}

}  // namespace tutti

#include "io/data/formats/tables/table_images.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <iterator>
#include <set>

#include "io/data/dataset/words.h"

namespace tutti {
namespace {

std::vector<std::filesystem::path> images_named(const std::filesystem::path& root,
                                                std::string name) {
  std::error_code absent;
  if (name.empty() || name.find('\0') != std::string::npos) return {};
  if (is_regular_file(root / name, absent)) return {name};
  std::ranges::replace(name, '\\', '/');
  std::vector<std::filesystem::path> found;
  for (const char* extension :
       {"", ".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".JPG", ".JPEG", ".PNG"}) {
    const std::filesystem::path own = name + extension;
    if (is_regular_file(root / own, absent) &&
        (found.empty() || !equivalent(root / own, root / found[0], absent)))
      found.push_back(own);
  }
  return found;
}

/// The names of the folders among a folder's first entries.
std::vector<std::filesystem::path> first_folders(const std::filesystem::path& parent) {
  constexpr int kMostEntries = 256;
  std::vector<std::filesystem::path> names;
  std::error_code unreadable;
  int entries = 0;
  for (const auto& entry : std::filesystem::directory_iterator(parent, unreadable)) {
    if (++entries > kMostEntries) break;
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && entry.is_directory(unreadable)) names.emplace_back(name);
  }
  return names;
}

}  // namespace

std::filesystem::path find_image(const std::filesystem::path& root, std::string_view cell) {
  const std::vector<std::filesystem::path> found = images_named(root, std::string(cell));
  if (found.size() == 1) return found[0];
  if (found.empty())
    throw BadSample(fmt::format("there is no image {} in {}; check the name, and 'image_root'",
                                excerpt(cell), root.string()));
  throw BadSample(fmt::format("both {} and {} are in {}; give the name with its extension",
                              found[0].string(), found[1].string(), root.string()));
}

std::optional<std::filesystem::path> find_image_folder(const std::filesystem::path& table,
                                                       std::string_view cell) {
  const std::string name = table.filename();
  const std::string stem = name.substr(0, name.find('.'));
  const std::filesystem::path parent = table.parent_path();
  const auto has_it = [&](const std::filesystem::path& folder) {
    return !images_named(parent / folder, std::string(cell)).empty();
  };
  for (const std::string& folder : {stem, stem + "_images"}) {
    if (has_it(folder)) return folder;
    // An archive that was unpacked into a folder of its own name.
    if (auto inner = std::filesystem::path(folder) / folder; has_it(inner)) return inner;
  }
  if (has_it({})) return std::filesystem::path();
  // Images for training and for testing are often numbered alike, so no folder is preferred.
  std::set<std::filesystem::path> found;
  if (has_it("images")) found.insert("images");
  const std::vector<std::filesystem::path> beside = first_folders(parent);
  std::ranges::copy_if(beside, std::inserter(found, found.end()), has_it);
  // The table's own may lie deeper, unless a folder has them that is not plainly for training.
  constexpr size_t kMostSearched = 16;
  if (beside.size() <= kMostSearched &&
      (found.empty() || boost::algorithm::icontains(found.begin()->string(), "train"))) {
    for (const std::filesystem::path& folder : beside) {
      for (const std::filesystem::path& inner : first_folders(parent / folder)) {
        if (has_it(folder / inner)) found.insert(folder / inner);
      }
    }
  }
  if (found.empty()) return std::nullopt;
  if (found.size() == 1) return *found.begin();
  throw InputError(fmt::format("{}: both {} and {} have the image {}; set 'image_root' to one",
                               table.string(), (parent / *found.begin()).string(),
                               (parent / *found.rbegin()).string(), excerpt(cell)));
}

}  // namespace tutti

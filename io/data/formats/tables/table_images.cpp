#include "io/data/formats/tables/table_images.h"

#include <fmt/core.h>

#include <algorithm>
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

std::optional<std::filesystem::path> find_image_root(const std::filesystem::path& table,
                                                     std::string_view cell) {
  const std::string name = table.filename();
  const std::string stem = name.substr(0, name.find('.'));
  const auto has_it = [&](const std::filesystem::path& root) {
    return !images_named(root, std::string(cell)).empty();
  };
  const std::filesystem::path parent = table.parent_path();
  for (const std::string& folder : {stem, stem + "_images", std::string()}) {
    if (has_it(parent / folder)) return parent / folder;
  }
  // Images for training and for testing are often numbered alike, so no folder is preferred.
  constexpr int kMostEntries = 256;
  std::set<std::filesystem::path> roots;
  if (has_it(parent / "images")) roots.insert(parent / "images");
  std::error_code unreadable;
  int entries = 0;
  for (const auto& entry : std::filesystem::directory_iterator(parent, unreadable)) {
    if (++entries > kMostEntries) break;
    if (entry.is_directory(unreadable) && has_it(entry.path())) roots.insert(entry.path());
  }
  if (roots.empty()) return std::nullopt;
  if (roots.size() == 1) return *roots.begin();
  throw InputError(fmt::format("{}: both {} and {} have the image {}; set 'image_root' to one",
                               table.string(), roots.begin()->string(), roots.rbegin()->string(),
                               excerpt(cell)));
}

}  // namespace tutti

#include "io/data/sources/file_set.h"

#include <fmt/core.h>

#include <sys/stat.h>
#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <regex>
#include <set>
#include <span>

#include "core/base/error.h"
#include "io/data/sources/path_pattern.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

// Checkpoints hold fingerprints, so changing these would stop every earlier run from resuming.
constexpr size_t kHashedWhole = size_t{64} << 20;
constexpr size_t kMappedProbes = 256;
constexpr size_t kMappedProbeBytes = size_t{64} << 10;

struct Signature {
  std::string_view start;  ///< A question mark stands for any byte.
  std::string_view problem;

  bool fits(std::string_view file) const {
    const auto agree = [](char wanted, char byte) { return wanted == '?' || wanted == byte; };
    return std::ranges::equal(start, file.substr(0, start.size()), agree);
  }
};

using namespace std::string_view_literals;

constexpr size_t kCompressions = 4;  ///< The first of these.
constexpr auto kWrappers = std::to_array<Signature>({
    {"\x1F\x8B\x08", "is compressed with gzip; unpack it"},
    {"BZh?1AY&SY", "is compressed with bzip2; unpack it"},
    {"\xFD\x37zXZ", "is compressed with xz; unpack it"},
    {"\x28\xB5\x2F\xFD", "is compressed with zstd; unpack it"},
    {"PK\x03\x04", "is a zip archive; unpack it, or if it is a spreadsheet, save it as CSV"},
    {"\x93NUMPY", "is a NumPy array with a header; write it with tofile(), or use 'format: npy'"},
});
constexpr std::string_view kNotUtf8 = "is not UTF-8 but UTF-16 or UTF-32; save it as UTF-8";
constexpr auto kWideText = std::to_array<Signature>({{"\xFF\xFE", kNotUtf8},
                                                     {"\xFE\xFF", kNotUtf8},
                                                     {"?\0?\0"sv, kNotUtf8},
                                                     {"\0?\0?"sv, kNotUtf8}});

void refuse_any(std::span<const Signature> signatures, std::string_view start, const fs::path& file,
                const Setting& paths) {
  for (const Signature& kind : signatures) {
    if (kind.fits(start)) paths.reject(fmt::format("{} {}", file.string(), kind.problem));
  }
}

std::vector<Setting> patterns_in(const Setting& paths) {
  return paths.kind() == Setting::Kind::list ? paths.items() : std::vector{paths};
}

std::vector<fs::path> matches_of_wildcards(const Setting& paths) {
  std::vector<fs::path> files;
  for (const Setting& pattern : patterns_in(paths)) {
    std::error_code absent;
    if (pattern.text().find_first_of("*?") != std::string::npos && !exists(pattern.path(), absent))
      std::ranges::move(match_files(pattern, kPreparationVersion), std::back_inserter(files));
  }
  return files;
}

}  // namespace

Option file_set_option() {
  return option::either(
             "path",
             "A file, a pattern such as `train_*.bin` or `{000..127}.tar`, or a list of those.",
             {option::path(), option::list({}, {}, option::path()).at_least(1)})
      .operational();
}

std::vector<fs::path> list_files(const Setting& paths, int version) {
  std::vector<fs::path> files;
  for (const Setting& pattern : patterns_in(paths))
    std::ranges::move(match_files(pattern, version), std::back_inserter(files));
  return files;
}

std::vector<MappedFile> map_files(const Setting& paths) {
  std::vector<MappedFile> files;
  for (const fs::path& path : list_files(paths)) {
    try {
      files.push_back(map_data_file(path));
    } catch (const IoError& error) {
      paths.reject(error.what());
    }
  }
  return files;
}

// Shards count from 0 or from 1, and some writers end each name in a hash of its own.
std::optional<fs::path> absent_shard(const std::vector<fs::path>& files) {
  static const std::regex shard(R"(^(.*\D|)(\d{1,6})([-_]of[-_](\d{1,6}))(?!\d))");
  std::set<fs::path> folders;
  std::map<std::pair<std::string, std::string>, std::set<int>> sets;  // By stem and by total.
  const auto parse = [](const fs::path& file, const auto& visit) {
    const std::string name = file.filename();
    if (std::smatch parts; std::regex_search(name, parts, shard))
      visit(std::pair(parts.str(1), parts.str(3)), std::stoi(parts[2]));
  };
  for (const fs::path& file : files) {
    parse(absolute(file), [&](const auto& set, int /*number*/) {
      sets[set];
      folders.insert(absolute(file).parent_path());
    });
  }
  for (const fs::path& folder : folders) {
    std::error_code unreadable;
    for (const fs::path& file : fs::directory_iterator(folder, unreadable)) {
      parse(file, [&](const auto& set, int number) {
        if (sets.contains(set)) sets[set].insert(number);
      });
    }
  }
  for (const auto& [set, numbers] : sets) {
    const std::string total = set.second.substr(4);
    if (numbers.empty() || std::ssize(numbers) >= std::stoi(total)) continue;
    int number = numbers.contains(std::stoi(total)) ? 1 : 0;
    while (numbers.contains(number)) ++number;
    return fmt::format("{}{:0{}}{}", set.first, number, total.size(), set.second);
  }
  return std::nullopt;
}

void require_all_shards(const Setting& paths, const Setting& other) {
  std::vector<fs::path> files = matches_of_wildcards(paths);
  if (!absent_shard(files)) return;
  if (!other.is_null()) std::ranges::move(list_files(other), std::back_inserter(files));
  if (const std::optional<fs::path> absent = absent_shard(files)) {
    paths.reject(fmt::format(
        "shards such as {} are missing; fetch them, or name the ones to take in a list or a range",
        absent->string()));
  }
}

void require_apart(const Setting& training, const Setting& evaluation) {
  const auto resolved = [](const std::vector<fs::path>& files) {
    std::set<fs::path> all;
    for (const fs::path& file : files) all.insert(absolute(file).lexically_normal());
    return all;
  };
  const std::set<fs::path> matched = resolved(matches_of_wildcards(training));
  if (matched.empty()) return;
  const std::set<fs::path> held_out = resolved(list_files(evaluation));
  const auto shared =
      std::ranges::find_if(held_out, [&](const fs::path& file) { return matched.contains(file); });
  if (shared == held_out.end() || held_out == resolved(list_files(training))) return;
  training.reject(
      fmt::format("it also matches {}, which is to be evaluated on; narrow the pattern, or if both "
                  "sets are to have that file, evaluate on a copy",
                  shared->string()));
}

std::string change_stamp(const std::filesystem::path& file) {
  struct stat status = {};
  if (stat(file.c_str(), &status) != 0)
    throw InputError(fmt::format("cannot read {}: {}", file.string(), std::strerror(errno)));
  return fmt::format("{} {}.{}", status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

bool is_compressed(std::string_view start) {
  return std::ranges::any_of(std::span(kWrappers).first(kCompressions),
                             [&](const Signature& kind) { return kind.fits(start); });
}

void require_bare(std::string_view start, const fs::path& file, const Setting& paths) {
  refuse_any(kWrappers, start, file, paths);
}

int64_t start_of_text(std::string_view start, const fs::path& file, const Setting& paths) {
  require_bare(start, file, paths);
  refuse_any(kWideText, start, file, paths);
  if (start.size() >= kStartOfText && start.substr(256).starts_with("\0ustar"sv))
    paths.reject(fmt::format("{} is a tar archive; unpack it", file.string()));
  return start.starts_with("\xEF\xBB\xBF") ? 3 : 0;
}

SharedBytes plain_text(const MappedFile& file, const Setting& paths) {
  return file.bytes.from(start_of_text(file.bytes.view(), file.path, paths));
}

uint64_t probe_checksum(std::string_view outline, const std::vector<std::string_view>& contents) {
  std::vector<std::string_view> pieces = {outline};
  for (const std::string_view bytes : contents) {
    if (bytes.size() <= kHashedWhole) {
      pieces.push_back(bytes);
      continue;
    }
    for (size_t i = 0; i < kMappedProbes; ++i)
      pieces.push_back(bytes.substr((bytes.size() - kMappedProbeBytes) * i / (kMappedProbes - 1),
                                    kMappedProbeBytes));
  }
  return checksum(pieces);
}

}  // namespace tutti

#include "launch/init/data_survey.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <map>
#include <regex>
#include <set>

#include "core/base/error.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/formats/tables/cell_patterns.h"
#include "io/data/sources/file_set.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

// Patterns are fnmatch's extended ones, ignoring case.
constexpr const char* kTraining = "@(train|training)";
constexpr const char* kValidation = "@(val|valid|validation|dev|eval|evaluation)";
constexpr const char* kTest = "@(test|testing|t10k|hold?([-_])out|held?([-_])out)";
constexpr const char* kImages = "@(image?(s)|img?(s)|JPEGImages)";
constexpr const char* kMasks = "@(mask?(s)|label?(s)|annotation?(s)|SegmentationClass)";
constexpr const char* kTables = "*.@(csv|tsv|parquet|pq|jsonl|ndjson)?(.*)";

struct FileFormat {
  const char* pattern;
  const char* name;
};
constexpr std::array<FileFormat, 8> kFileFormats{
    {{"*.@(tar?(.gz|.zst|.xz|.bz2)|tgz)", "webdataset"},
     {"*.rec", "recordio"},
     {"@(data_batch_*|test_batch).bin", "cifar10"},
     {"*.@(parquet|pq)", "parquet"},
     {"*.[ct]sv?(.gz|.zst|.xz|.bz2)", "csv"},
     {"*.@(jsonl|ndjson)?(.gz|.zst|.xz|.bz2)", "jsonl"},
     {"*.?(lib)svm", "libsvm"},
     {"*.txt", "text"}}};

Paths matching(Paths paths, const std::string& pattern) {
  std::erase_if(paths, [&](const fs::path& path) {
    return fnmatch(pattern.c_str(), path.filename().c_str(),
                   FNM_CASEFOLD | FNM_EXTMATCH | FNM_PERIOD) != 0;
  });
  return paths;
}

/// Those with one of the words in their names, as seg_train and train2017.csv have "train".
Paths named(const Paths& paths, const char* words) {
  return matching(
      paths, fmt::format("?(*[-_. ]|@(split|set|subset)=){}?(set|data|dataset|images)?([-_. 0-9]*)",
                         words));
}

/// Settings that are chosen on the test set would spoil it, so that comes last.
Paths held_out_among(const Paths& paths) {
  const Paths validation = named(paths, kValidation);
  return validation.empty() ? named(paths, kTest) : validation;
}

/// The files and the folders that are not hidden. A file stands for itself.
std::pair<Paths, Paths> contents_of(const fs::path& path) {
  Paths files;
  Paths folders;
  std::error_code fault;
  if (is_regular_file(path, fault)) {
    files.push_back(path);
  } else {
    for (const auto& entry : fs::directory_iterator(path, fault))
      (entry.is_directory() ? folders : files).push_back(entry);
  }
  if (fault) throw InputError(fmt::format("cannot read {}: {}", path.string(), fault.message()));
  std::ranges::sort(files);
  std::ranges::sort(folders);
  return {files, matching(folders, "*")};
}

/// The files in and below those folders that are Hive's partitions, named KEY=VALUE.
Paths partitioned_files(const Paths& folders) {
  Paths all;
  for (const fs::path& folder : matching(folders, "?*=*")) {
    const auto [files, inner] = contents_of(folder);
    std::ranges::copy(files, std::back_inserter(all));
    std::ranges::copy(partitioned_files(inner), std::back_inserter(all));
  }
  return all;
}

/// The files at any depth and in order, but for hidden ones. A link is followed once.
Paths files_below(const fs::path& path, const std::string& pattern) {
  Paths found;
  std::set<fs::path> seen;
  for (Paths open{path}; !open.empty();) {
    const fs::path next = std::move(open.back());
    open.pop_back();
    if (access(next.c_str(), R_OK) != 0 || !seen.insert(weakly_canonical(next)).second) continue;
    const auto [files, folders] = contents_of(next);
    std::ranges::move(matching(files, pattern), std::back_inserter(found));
    std::ranges::copy(folders, std::back_inserter(open));
  }
  std::ranges::sort(found);
  return found;
}

/// Adds every text in a source's settings, and so the path of each of its files.
void collect_texts(const Setting& source, std::set<std::string>& texts) {
  if (source.kind() == Setting::Kind::scalar) texts.insert(source.text());
  for (const Setting& part : source.items()) collect_texts(part, texts);
}

/// What is left of a file's name without its extensions and any words such as "clean" or "v2".
std::string name_of_set(const fs::path& file) {
  static const std::regex extensions(R"(\.\w+(\.(gz|zst|xz|bz2))?$|\.tar\.\w+$|\(\d+\))");
  static const std::regex version(
      R"(\b(v\d+|clean(ed)?|full|raw|final|old|new|copy( of)?( \d+)?|backup|small|sample|subset|)"
      R"((pre)?processed|orig(inal)?|fixed|filtered|balanced|aug(mented)?)\b| )");
  const std::string stem = std::regex_replace(file.filename().string(), extensions, "");
  return file.parent_path() / std::regex_replace(as_words(stem), version, "");
}

/// Files whose names differ only in such words hold the same samples, and are no parts of a set.
void require_one_version(const Setting& source) {
  const Setting* listed = source.find("path");
  if (listed == nullptr || source["format"].is("text")) return;
  std::map<std::string, std::string> files;
  for (const std::string& file : texts_of(*listed)) {
    const auto [other, is_new] = files.emplace(name_of_set(file), file);
    if (is_new) continue;
    throw InputError(
        fmt::format("{} and {} seem to be versions of the same samples; move one away, or call "
                    "them part1 and part2 if they are parts of one set",
                    other->second, file));
  }
}

class Surveyor {
 public:
  Surveyor(const fs::path& base, bool wants_table) : base_(base), wants_table_(wants_table) {}

  /// `is_part` says that the path is all one set, for training or for evaluation.
  DataSources survey(const fs::path& path, bool is_part = false) const {
    const auto [files, folders] = contents_of(path);
    // Without folders or data files of its own, a folder named "train" is the class of railway
    // trains.
    const bool has_own_table = wants_table_ && !source_among(files).is_null();
    if (const Paths train = named(folders, kTraining);
        !train.empty() && is_a_set(train[0]) && !has_own_table) {
      if (train.size() > 1) {
        throw InputError(
            fmt::format("both {} and {} could be the training set; join them, or give "
                        "one of them",
                        train[0].string(), train[1].string()));
      }
      const Paths held_out = held_out_among(folders);
      DataSources sets{survey(train[0], true).train,
                       held_out.empty() ? Setting() : survey(held_out[0], true).train};
      // Images without masks are there to be predicted on.
      if (sets.train["format"].is("image_pairs") && !sets.eval.is_null() &&
          !sets.eval["format"].is("image_pairs"))
        sets.eval = {};
      return sets;
    }
    if (const DataSources pairs = of_pairs(folders); !pairs.train.is_null() && !wants_table_)
      return pairs;
    const Paths tables = matching(partitioned_files(folders), kTables);
    if (const Setting parts = source_among(tables); !parts.is_null() && !has_own_table)
      return {parts};
    DataSources sources = of_files(files);
    const bool names_a_set = !sources.train.is_null() && !sources.train["format"].is("text") &&
                             (wants_table_ || !matching(files, "*train*").empty());
    if (!folders.empty() && !names_a_set) {
      // An archive is often unpacked into a folder of the same name, or has one around its sets.
      const bool wraps = folders[0].filename() == weakly_canonical(path).filename() ||
                         !named(contents_of(folders[0]).second, kTraining).empty();
      if (folders.size() == 1 && wraps && is_a_set(folders[0])) return survey(folders[0], is_part);
      const Paths nested = wants_table_ && is_part ? files_below(path, kTables) : Paths();
      const Setting source = of_files(nested).train;
      return {source.is_null() ? of_classes(path, folders) : source};
    }
    if (!sources.train.is_null()) return sources;
    throw InputError(fmt::format(
        "cannot tell what data {} is. Give a folder with a folder of images for each class, one "
        "with images/ and masks/, or one of .csv, .tsv, .parquet, .jsonl, .tar, .rec, .svm, .txt, "
        "IDX, CIFAR-10 or x.npy and y.npy files",
        path.string()));
  }

 private:
  bool is_a_set(const fs::path& folder) const {
    const auto [files, folders] = contents_of(folder);
    return !folders.empty() || !source_among(files).is_null();
  }

  /// Folders of images and of masks. Each set may have its own, beside or within those.
  DataSources of_pairs(const Paths& folders) const {
    const auto all_of_kind = [&](const char* kind) {
      const std::string set = fmt::format("@({}|{}|{})", kTraining, kValidation, kTest);
      const Paths found = matching(folders, fmt::format("?({0}[-_ ]){1}?([-_ ]{0})", set, kind));
      const Paths inner = found.size() == 1 ? contents_of(found[0]).second : Paths();
      return named(inner, kTraining).empty() ? found : inner;
    };
    const Paths images = all_of_kind(kImages);
    const Paths masks = all_of_kind(kMasks);
    const auto first_pair = [&](std::initializer_list<std::pair<Paths, Paths>> choices) {
      for (const auto& [own_images, own_masks] : choices) {
        if (own_images.empty() || own_masks.empty()) continue;
        return Setting::map({{"format", "image_pairs"},
                             {"images", path_from(base_, own_images[0])},
                             {"masks", path_from(base_, own_masks[0])}});
      }
      return Setting();
    };
    const auto of_set = [&](const char* words) {
      return std::pair(named(images, words), named(masks, words));
    };
    // One folder of masks may serve all the sets.
    const auto of_training = [](const Paths& all, const char* kind) {
      return named(all, kTraining).empty() ? matching(all, kind) : named(all, kTraining);
    };
    return {first_pair({{of_training(images, kImages), of_training(masks, kMasks)}}),
            first_pair({of_set(kValidation), of_set(kTest)})};
  }

  Setting of_classes(const fs::path& path, const Paths& folders) const {
    const Paths inner = contents_of(folders.front()).second;
    if (!named(inner, kTraining).empty() && !held_out_among(inner).empty()) {
      throw InputError(
          fmt::format("the class {} has a folder for each set, and all would be trained on; put "
                      "the sets outside the classes, as in train/{}",
                      folders.front().string(), folders.front().filename().string()));
    }
    return Setting::map({{"format", "image_folder"}, {"path", path_from(base_, path)}});
  }

  DataSources of_files(const Paths& files) const {
    const Paths validation = named(files, kValidation);
    const Paths test = named(files, kTest);
    Paths rest = files;
    std::erase_if(rest, [&](const fs::path& file) {
      return std::ranges::binary_search(validation, file) || std::ranges::binary_search(test, file);
    });
    const Paths templates = matching(rest, "sample?(_|-)submission*");
    std::erase_if(rest,
                  [&](const fs::path& file) { return std::ranges::count(templates, file) > 0; });
    if (rest.empty()) return {source_among(files)};
    // Beside train.csv, a file such as stores.csv is no part of the set.
    const Setting named_so = source_among(named(rest, kTraining));
    DataSources sources{named_so.is_null() ? source_among(rest) : named_so,
                        source_among(held_out_among(files))};
    const auto format = [](const Setting& source) {
      return source.is_null() ? "" : source["format"].text();
    };
    if (format(sources.eval) != format(sources.train)) sources.eval = {};
    return sources;
  }

  Setting source_among(const Paths& files) const {
    for (const auto& [format, inputs, targets] : {std::array{"idx", "*idx3*", "*idx1*"},
                                                  {"npy", "?(*[-_])@(x|inputs|images)?([-_]*).npy",
                                                   "?(*[-_])@(y|targets|labels)?([-_]*).npy"}}) {
      const Paths x = matching(files, inputs);
      const Paths y = matching(files, targets);
      if (x.empty() || y.empty()) continue;
      if (const Paths& many = x.size() > 1 ? x : y; many.size() > 1) {
        throw InputError(
            fmt::format("both {} and {} could be the {}, and a set has one file of them; join "
                        "them, or move one away",
                        many[0].string(), many[1].string(), x.size() > 1 ? "inputs" : "targets"));
      }
      return Setting::map({{"format", format},
                           {"inputs", path_from(base_, x[0])},
                           {"targets", path_from(base_, y[0])}});
    }
    for (const auto& [pattern, format] : kFileFormats) {
      std::vector<Setting> paths;
      for (const fs::path& file : matching(files, pattern)) paths.push_back(path_from(base_, file));
      if (!paths.empty())
        return Setting::map(
            {{"format", format}, {"path", paths.size() == 1 ? paths[0] : Setting::list(paths)}});
    }
    return {};
  }

  const fs::path& base_;
  bool wants_table_;
};

}  // namespace

DataSources survey_data(const fs::path& path, const fs::path& base, bool wants_table) {
  DataSources sources = Surveyor(base, wants_table).survey(path);
  require_one_version(sources.train);
  std::set<std::string> used;
  collect_texts(sources.train, used);
  collect_texts(sources.eval, used);
  const Setting* own = sources.train.find("path");
  const fs::path first = own == nullptr ? "" : texts_of(*own).at(0);
  const std::string alike = is_regular_file(base / first) ? "*" + first.extension().string() : "";
  Paths taken;
  for (const fs::path& file : files_below(path, fmt::format("@({}|{})", kTables, alike))) {
    if (used.contains(path_from(base, file).text())) {
      taken.push_back(file);
    } else {
      sources.left_out.push_back(file.lexically_relative(path));
    }
  }
  constexpr size_t kMostNamed = 10;
  if (const size_t count = sources.left_out.size(); count > kMostNamed) {
    sources.left_out.resize(kMostNamed);
    sources.left_out.push_back(fmt::format("{} more", count - kMostNamed));
  }
  if (const std::optional<fs::path> absent =
          is_directory(path) ? absent_shard(taken) : std::nullopt)
    sources.left_out.push_back("the missing shard " + absent->filename().string());
  return sources;
}

Setting path_from(const fs::path& base, const fs::path& path) {
  const fs::path whole = fs::absolute(path).lexically_normal();
  const fs::path relative = whole.lexically_relative(fs::absolute(base).lexically_normal());
  Setting setting =
      Setting::from_path(relative.empty() || *relative.begin() == ".." ? whole : relative);
  setting.set_origin({.folder = fs::absolute(base)});
  return setting;
}

}  // namespace tutti

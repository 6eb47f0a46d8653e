#include "io/data/sources/path_pattern.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <regex>
#include <set>
#include <span>

namespace tutti {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxNames = 1'000'000;
constexpr size_t kMaxAlternatives = 10'000;
constexpr size_t kMaxPatternBytes = 4096;
constexpr std::string_view kWildcards = "*?[\\";

/// The patterns that one with ranges such as {000..127} stands for, or else that one itself.
std::vector<std::string> expand_ranges(const std::string& text, const Setting& pattern) {
  static const std::regex range(R"(\{(\d{1,9})\.\.(\d{1,9})\})");
  std::smatch found;
  if (!std::regex_search(text, found, range)) return {text};
  const std::vector<std::string> rests = expand_ranges(found.suffix(), pattern);
  std::vector<std::string> texts;
  for (int number = std::stoi(found[1]); number <= std::stoi(found[2]); ++number) {
    if (texts.size() + rests.size() > kMaxNames)
      pattern.reject(fmt::format("its ranges may stand for at most {} names", kMaxNames));
    for (const std::string& rest : rests)
      texts.push_back(
          fmt::format("{}{:0{}}{}", found.prefix().str(), number, found.length(1), rest));
  }
  return texts.empty() ? std::vector{text} : texts;
}

/// The places of the first opening brace, of the commas directly in it, and of its closing brace.
std::vector<size_t> first_braces(std::string_view text) {
  std::vector<size_t> marks;
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '{' ? ++depth == 1 : text[i] == ',' && depth == 1) {
      marks.push_back(i);
    } else if (text[i] == '}' && depth > 0 && --depth == 0) {
      marks.push_back(i);
      return marks;
    }
  }
  return {};
}

class Matcher {
 public:
  Matcher(const Setting& pattern, int version) : pattern_(pattern), version_(version) {}

  /// The files of a pattern below a folder, in byte order.
  std::set<std::string> match(const fs::path& folder, const std::string& text) {
    found_.clear();
    alternatives_ = 0;
    std::error_code unreadable;
    if (fs::is_directory(folder / text, unreadable)) {
      const fs::path named = text.empty() ? folder : folder / text;
      pattern_.reject(
          fmt::format("{0} is a folder; name its files, as in '{0}/*'", named.string()));
    }
    if (fs::exists(folder / text, unreadable)) return {folder / text};
    match_alternatives(folder, text, true);
    return found_;
  }

 private:
  /// Returns how many matches there were.
  size_t match_alternatives(const fs::path& folder, const std::string& text, bool is_required) {
    const std::vector<size_t> marks = first_braces(text);
    size_t count = 0;
    if (marks.empty()) {
      if (++alternatives_ > kMaxAlternatives)
        pattern_.reject(
            fmt::format("a pattern's braces may stand for at most {} names", kMaxAlternatives));
      const fs::path whole(text);
      count = descend(folder, std::vector<std::string>(whole.begin(), whole.end()));
    }
    for (size_t i = 0; i + 1 < marks.size(); ++i) {
      // {art,law}/* names two sets. After a wildcard, *.{csv,tsv} only says what may be there.
      const bool is_named = version_ > 1 && text.find_first_of(kWildcards) > marks[0];
      count += match_alternatives(folder,
                                  text.substr(0, marks[0]) +
                                      text.substr(marks[i] + 1, marks[i + 1] - marks[i] - 1) +
                                      text.substr(marks.back() + 1),
                                  is_named);
    }
    if (count == 0 && is_required)
      pattern_.reject(fmt::format("no file matches {}; check the path", (folder / text).string()));
    return count;
  }

  size_t descend(const fs::path& path, std::span<const std::string> parts, int depth = 0) {
    std::error_code absent;
    if (parts.empty()) {
      // A link to nothing is a match, which then cannot be read.
      if (fs::is_directory(path, absent) || !fs::exists(fs::symlink_status(path, absent))) return 0;
      found_.insert(path);
      return 1;
    }
    const std::string& part = parts.front();
    if (part.find_first_of(kWildcards) == std::string::npos)
      return descend(path / part, parts.subspan(1), depth);
    const bool is_any_depth = part == "**" && version_ > 1;
    constexpr int kMaxDepth = 32;
    if (depth > kMaxDepth) {
      pattern_.reject(fmt::format("{}: folders may nest at most {} deep; does a link lead back up?",
                                  path.string(), kMaxDepth));
    }
    size_t count = is_any_depth ? descend(path, parts.subspan(1), depth) : 0;
    for (const fs::path& entry : entries_of(path)) {
      if (fnmatch(part.c_str(), entry.filename().c_str(), FNM_PERIOD) != 0) continue;
      count +=
          is_any_depth ? descend(entry, parts, depth + 1) : descend(entry, parts.subspan(1), depth);
    }
    return count;
  }

  std::vector<fs::path> entries_of(const fs::path& folder) const {
    std::vector<fs::path> entries;
    std::error_code fault;
    for (fs::directory_iterator next(folder, fault), end; !fault && next != end;
         next.increment(fault))
      entries.push_back(*next);
    if (fault && fault != std::errc::no_such_file_or_directory &&
        fault != std::errc::not_a_directory && version_ > 1 && folder.filename() != "lost+found")
      pattern_.reject(fmt::format("cannot list {}: {}", folder.string(), fault.message()));
    return entries;
  }

  const Setting& pattern_;
  int version_;
  size_t alternatives_ = 0;
  std::set<std::string> found_;
};

}  // namespace

std::vector<fs::path> match_files(const Setting& pattern, int version) {
  const fs::path whole = pattern.path();
  if (whole.native().size() > kMaxPatternBytes)
    pattern.reject(fmt::format("a path or pattern may have at most {} bytes", kMaxPatternBytes));
  // The folders that are there are no pattern, though their names may have brackets or braces.
  fs::path folder;
  fs::path rest;
  for (const fs::path& part : whole) {
    std::error_code absent;
    (rest.empty() && fs::is_directory(folder / part, absent) ? folder : rest) /= part;
  }
  Matcher matcher(pattern, version);
  std::vector<fs::path> files;
  for (const std::string& text : expand_ranges(rest, pattern)) {
    const std::set<std::string> found = matcher.match(folder, text);
    files.insert(files.end(), found.begin(), found.end());
  }
  return files;
}

}  // namespace tutti

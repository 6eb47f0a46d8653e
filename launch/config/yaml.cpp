#include "launch/config/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>
#include <sstream>
#include <vector>

namespace tutti {
namespace {

constexpr size_t kMaxDepth = 32;
constexpr size_t kMaxValues = 100'000;
constexpr size_t kMaxKeys = 1000;

Origin at_line(Origin origin, int lines_before) {
  if (origin.line > 0) origin.line += lines_before;
  return origin;
}

constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

/// The text with plain line ends, checked for what yaml-cpp would misread in silence.
std::string checked_lines(std::string_view text, const Origin& origin) {
  const Origin whole = {.source = origin.source};
  if (text.size() > kMaxYamlBytes) {
    whole.reject(fmt::format("a config may have at most {} MiB", kMaxYamlBytes >> 20));
  }
  if (text.find('\0') != std::string_view::npos) {
    whole.reject("this is UTF-16 or not text at all; save the config as UTF-8");
  }
  std::string lines;
  for (int number = 0; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    const size_t indent = std::min(line.find_first_not_of(" \t"), line.size());
    if (indent < line.size() && line[indent] != '#' && line.find('\t') < indent) {
      at_line(origin, number).reject("this line is indented with a tab; YAML needs spaces");
    }
    if (const size_t odd = line.find(kNoBreakSpace);
        odd < line.find_first_of("#'\"") &&
        (odd == indent || line[odd - 1] == ':' || line.substr(indent, odd - indent) == "-")) {
      at_line(origin, number)
          .reject("this line has a no-break space, as text from a web page may; type a plain one");
    }
    lines.append(indent, ' ').append(line.substr(indent)).append("\n");
    text.remove_prefix(line.size());
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
  }
  // Without this end marker, an open quote would swallow the rest of the text and pass.
  return lines + "...\n";
}

/// Builds settings from the parser's events. yaml-cpp's own tree would hide repeated keys, and has
/// no bound on what aliases expand to.
class Builder final : public YAML::EventHandler {
 public:
  explicit Builder(Origin origin) : origin_(std::move(origin)), progress_(origin_) {}

  const Setting& root() const { return root_; }
  /// Where the last value was read.
  const Origin& progress() const { return progress_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (documents_++ > 0) {
      at(mark).reject("a second YAML document starts here; a config has only one");
    }
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(Setting(), at(mark), anchor);
  }
  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    check_tag(mark, tag);
    const bool is_merge = text == "<<" && tag == kPlain && awaits_key();
    add(text, at(mark), anchor);
    if (is_merge) open_.back().key_is_merge = true;
  }
  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) at(mark).reject("an alias cannot be inside its own anchor");
    count_copy(found->second, open_.size(), at(mark));
    add(found->second, at(mark), YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, /*is_map=*/false);
  }
  void OnSequenceEnd() override {
    Collection list = close();
    add(Setting::list(std::move(list.items)), list.origin, list.anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, /*is_map=*/true);
  }
  void OnMapEnd() override {
    Collection map = close();
    // A map's own keys win over merged ones, and earlier merged maps over later ones.
    for (const Setting& merged : map.items) {
      for (const std::string& key : merged.keys()) {
        if (map.entries.find(key) == nullptr) add_entry(map, key, merged[key]);
      }
    }
    add(std::move(map.entries), map.origin, map.anchor);
  }

 private:
  // The tags that the parser gives to nodes that have none.
  static constexpr std::string_view kPlain = "?";
  static constexpr std::string_view kQuoted = "!";

  struct Collection {
    Origin origin;
    YAML::anchor_t anchor;
    bool is_map;
    std::vector<Setting> items;  ///< Of a list, or what `<<` merges into a map.
    Setting entries = Setting::map();
    std::optional<Setting> key;  ///< Whose value comes next.
    bool key_is_merge = false;
  };

  Origin at(const YAML::Mark& mark) const { return at_line(origin_, mark.line); }
  bool awaits_key() const { return !open_.empty() && open_.back().is_map && !open_.back().key; }

  void check_tag(const YAML::Mark& mark, std::string_view tag) const {
    if (tag != kPlain && tag != kQuoted) {
      at(mark).reject(fmt::format(
          "the YAML tag '{}' means nothing here; remove it, or put the value in quotes", tag));
    }
  }

  static void check_depth(size_t depth, const Origin& origin) {
    if (depth > kMaxDepth) {
      origin.reject(fmt::format("lists and maps may nest at most {} deep", kMaxDepth));
    }
  }

  void count(size_t bytes, const Origin& origin) {
    bytes_ += bytes;
    if (++values_ > kMaxValues || bytes_ > kMaxYamlBytes) {
      origin.reject(
          fmt::format("a config may have at most {} values and {} MiB, counting each use of an "
                      "anchor",
                      kMaxValues, kMaxYamlBytes >> 20));
    }
  }

  void count_copy(const Setting& setting, size_t depth, const Origin& origin) {
    check_depth(depth, origin);
    count(setting.kind() == Setting::Kind::scalar ? setting.text().size() : 0, origin);
    for (const std::string& key : setting.keys()) count(key.size(), origin);
    for (const Setting& item : setting.items()) count_copy(item, depth + 1, origin);
  }

  void open(const YAML::Mark& mark, std::string_view tag, YAML::anchor_t anchor, bool is_map) {
    check_tag(mark, tag);
    open_.push_back({.origin = at(mark), .anchor = anchor, .is_map = is_map});
    check_depth(open_.size(), at(mark));
  }

  Collection close() {
    Collection collection = std::move(open_.back());
    open_.pop_back();
    return collection;
  }

  void add(Setting value, const Origin& origin, YAML::anchor_t anchor) {
    value.set_origin(origin);
    count(0, origin);
    if (origin.line > progress_.line) progress_ = origin;
    if (anchor != YAML::NullAnchor) {
      count_copy(value, open_.size(), origin);
      anchors_[anchor] = value;
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (open_.back().is_map) {
      add_to_map(open_.back(), std::move(value));
    } else {
      open_.back().items.push_back(std::move(value));
    }
  }

  static void add_to_map(Collection& map, Setting value) {
    if (!map.key) {
      if (value.kind() != Setting::Kind::scalar) value.reject_as_not("a word as a key");
      map.key = std::move(value);
      return;
    }
    const Setting key = *std::exchange(map.key, std::nullopt);
    value.set_origin(key.origin());
    if (std::exchange(map.key_is_merge, false)) {
      const bool is_list = value.kind() == Setting::Kind::list;
      for (const Setting& merged : is_list ? value.items() : std::vector{value}) {
        if (merged.kind() != Setting::Kind::map) merged.reject_as_not("a map after '<<'");
        map.items.push_back(merged);
      }
    } else if (const Setting* earlier = map.entries.find(key.text())) {
      const int line = earlier->origin().line;
      key.reject(fmt::format("repeated key '{}'{}; keep one of the two", key.text(),
                             line > 0 ? fmt::format(", first given on line {}", line) : ""));
    } else {
      add_entry(map, key.text(), std::move(value));
    }
  }

  static void add_entry(Collection& map, const std::string& key, Setting value) {
    if (map.entries.keys().size() == kMaxKeys) {
      value.reject(fmt::format("a map may have at most {} keys", kMaxKeys));
    }
    map.entries.set(key, std::move(value));
  }

  Origin origin_;
  Origin progress_;
  Setting root_;
  std::vector<Collection> open_;
  std::map<YAML::anchor_t, Setting> anchors_;
  int documents_ = 0;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

void emit_text(const std::string& text, YAML::Emitter& out) {
  // The emitter's own rule leaves some text bare that reads back as something else, such as "<<".
  const bool is_word = std::ranges::all_of(text, [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter >= 0x80 ||
           std::string_view("_./+-").find(static_cast<char>(letter)) != std::string_view::npos;
  });
  if (!is_word || text == "---" || text == "..." || text.find(kNoBreakSpace) != std::string::npos)
    out << YAML::DoubleQuoted;
  out << text;
}

void emit(const Setting& setting, YAML::Emitter& out) {
  const std::vector<Setting>& items = setting.items();
  switch (setting.kind()) {
    case Setting::Kind::null: out << YAML::Null; break;
    case Setting::Kind::scalar: emit_text(setting.text(), out); break;
    case Setting::Kind::list:
      if (std::ranges::all_of(items, [](const Setting& item) { return item.items().empty(); })) {
        out << YAML::Flow;
      }
      out << YAML::BeginSeq;
      for (const Setting& item : items) emit(item, out);
      out << YAML::EndSeq;
      break;
    case Setting::Kind::map:
      if (items.empty()) out << YAML::Flow;
      out << YAML::BeginMap;
      for (size_t i = 0; i < items.size(); ++i) {
        emit_text(setting.keys()[i], out);
        emit(items[i], out);
      }
      out << YAML::EndMap;
      break;
  }
}

std::string emitted(const Setting& setting, YAML::EMITTER_MANIP style) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  out.SetSeqFormat(style);
  out.SetMapFormat(style);
  emit(setting, out);
  return {out.c_str(), out.size()};
}

}  // namespace

Setting parse_yaml(std::string_view text, const Origin& origin) {
  std::istringstream stream(checked_lines(text, origin));
  Builder builder(origin);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::DOC_IN_SCALAR) {
      builder.progress().reject("a quote that opens here or soon after is never closed");
    }
    at_line(origin, std::max(error.mark.line, 0))
        .reject(fmt::format("this is not valid YAML ({}); check the indentation and brackets, and "
                            "put quotes around text that holds any of {{ }} [ ] , : # * &",
                            error.msg));
  }
  return builder.root();
}

std::string to_yaml(const Setting& setting) { return emitted(setting, YAML::Block) + '\n'; }

std::string to_yaml_line(const Setting& setting) { return emitted(setting, YAML::Flow); }

}  // namespace tutti

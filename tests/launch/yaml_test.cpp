#include "launch/config/yaml.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/failure.h"

namespace tutti {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

Setting parse(std::string_view text) { return parse_yaml(text, {.source = "job.yaml", .line = 1}); }

std::string fault_in(std::string_view text) {
  return failure_of([&] { parse(text); });
}

TEST(Yaml, GivesEachValueTheLineOfItsKey) {
  const Setting root = parse("# note\na:\n  b: 1\n  c:\n\n    - x\n    - y\nd:\ne: 2\n");
  EXPECT_EQ(to_string(root), "{a: {b: 1, c: [x, y]}, d: null, e: 2}");
  EXPECT_EQ(root["a"].origin().line, 2);
  EXPECT_EQ(root["a"]["c"].origin().line, 4);
  EXPECT_EQ(root["a"]["c"].items()[1].origin().line, 7);
  EXPECT_EQ(root["d"].origin().line, 8);
}

TEST(Yaml, ReadsAnyLineEndsAndAByteOrderMark) {
  for (const char* text : {"\xEF\xBB\xBF"
                           "a: 1\r\n\t\r\nb: [x]\r\n",
                           "a: 1\r\rb: [x]", "a:\t1\n\t# note\nb: [x]\n...\n"}) {
    EXPECT_EQ(to_string(parse(text)), "{a: 1, b: [x]}");
    EXPECT_EQ(parse(text)["b"].origin().line, 3);
  }
}

TEST(Yaml, ExpandsAliasesAndMerges) {
  EXPECT_EQ(to_string(parse("a: &a {x: 1, y: 2}\nb: &b {x: 3, z: 4}\n"
                            "c: {<<: [*a, *b], y: 5}\nd: *b\ne: {'<<': 6}")),
            "{a: {x: 1, y: 2}, b: {x: 3, z: 4}, c: {y: 5, x: 1, z: 4}, d: {x: 3, z: 4}, "
            "e: {<<: 6}}");
}

TEST(Yaml, NamesTheLineAndCauseOfAFault) {
  EXPECT_THAT(fault_in("a: 1\nb: 2\na: 3"),
              StartsWith("job.yaml:3: repeated key 'a', first given on line 1"));
  EXPECT_THAT(fault_in("a:\n\tb: 1"), StartsWith("job.yaml:2: this line is indented with a tab"));
  EXPECT_THAT(fault_in("a: 1\nb:\u00A0x"),
              StartsWith("job.yaml:2: this line has a no-break space"));
  EXPECT_THAT(fault_in("a: 1\n---\nb: 2"), StartsWith("job.yaml:2: a second YAML document"));
  EXPECT_THAT(fault_in("a: 1\nb: c: d"), StartsWith("job.yaml:2: this is not valid YAML"));
  EXPECT_THAT(fault_in("a: *nowhere"), StartsWith("job.yaml:1: this is not valid YAML"));
  EXPECT_THAT(fault_in("a: 'open\nb: 2\n"), StartsWith("job.yaml:1: a quote that opens here"));
  EXPECT_THAT(fault_in("a: &a [*a]"), HasSubstr("inside its own anchor"));
  EXPECT_THAT(fault_in("a: !include b"), HasSubstr("tag '!include'"));
  EXPECT_THAT(fault_in("<<: 1"), HasSubstr("expected a map after '<<'"));
  EXPECT_THAT(fault_in("[a]: 1"), HasSubstr("expected a word as a key"));
  EXPECT_THAT(fault_in({"\xFF\xFEx\0", 4}), HasSubstr("save the config as UTF-8"));
}

TEST(Yaml, RefusesWhatIsTooLargeOrTooDeep) {
  EXPECT_THAT(fault_in(std::string(kMaxYamlBytes + 1, '#')), HasSubstr("at most 1 MiB"));
  EXPECT_THAT(fault_in(std::string(10'000, '[')), HasSubstr("at most 32 deep"));

  std::string doubling = "a0: &a0 [x, x]\n";
  std::string deepening = "a0: &a0 [x]\n";
  for (int i = 1; i < 60; ++i) {
    const std::string head = "a" + std::to_string(i) + ": &a" + std::to_string(i);
    const std::string alias = "*a" + std::to_string(i - 1);
    doubling.append(head).append(" [").append(alias).append(", ").append(alias).append("]\n");
    deepening.append(head).append(" [").append(alias).append("]\n");
  }
  EXPECT_THAT(fault_in(doubling), HasSubstr("counting each use of an anchor"));
  EXPECT_THAT(fault_in(deepening), HasSubstr("at most 32 deep"));
  EXPECT_THAT(fault_in("a: &a " + std::string(400'000, 'x') + "\nb: [*a, *a, *a]"),
              HasSubstr("counting each use of an anchor"));
}

std::string awkward_text(std::mt19937& random) {
  static const std::vector<std::string> pieces = {
      "a",  "1",  " ",  "-",  "---",  "...",  ":",    "#",      "'",      "\"",     "\\",  "\n",
      "\r", "\t", "<<", "~",  "null", "Null", "[",    "}",      ",",      "*",      "&",   "!",
      "?",  "%",  "|",  "${", "é",    "\x01", "\x7f", "\u0085", "\u00a0", "\ufeff", "日本"};
  std::string text;
  for (auto count = random() % 4; count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

Setting awkward_tree(std::mt19937& random, int depth) {
  const auto kind = random() % (depth == 0 ? 3 : 6);
  if (kind == 0) return nullptr;
  if (kind < 3) return awkward_text(random);
  Setting map = Setting::map();
  for (auto count = random() % 4; count > 0; --count) {
    const std::string key = awkward_text(random);
    map.set(key, awkward_tree(random, depth - 1));
  }
  return kind == 3 ? Setting::list(map.items()) : map;
}

bool same(const Setting& a, const Setting& b) {
  return a.kind() == b.kind() && a.keys() == b.keys() && to_string(a) == to_string(b) &&
         std::ranges::equal(a.items(), b.items(), same);
}

TEST(Yaml, ReadsBackWhateverItWrites) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 5000; ++trial) {
    const Setting tree = awkward_tree(random, 3);
    const std::string text = to_yaml(tree);
    SCOPED_TRACE(text);
    ASSERT_TRUE(same(parse(text), tree));
    ASSERT_TRUE(same(parse("a: " + to_yaml_line(tree))["a"], tree)) << to_yaml_line(tree);
  }
}

TEST(Yaml, WritesBlocksWithShortListsOnOneLine) {
  const std::string text =
      "a:\n  lr: 1e-08\n  size: [28, 28]\n  steps: null\nb:\n  - name: x\n    path: /d/x.npy\n";
  EXPECT_EQ(to_yaml(parse(text)), text);
}

}  // namespace
}  // namespace tutti

// What Jinja2 cannot judge: turns, refusals and limits. tests/jobs/test_chat_templates.py has the
// rest.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <iterator>
#include <nlohmann/json.hpp>
#include <random>
#include <sstream>
#include <thread>

#include "io/data/jinja/template.h"
#include "tests/failure.h"

namespace tutti::jinja {
namespace {

using Json = nlohmann::ordered_json;
using testing::ElementsAre;
using testing::HasSubstr;

/// A system message "s", and then "u" from the user and "a" from the assistant in turn.
Json chat(size_t messages = 3, size_t bytes_each = 1) {
  Json all = Json::array();
  for (size_t i = 0; i < messages; ++i) {
    const std::string role = i == 0 ? "system" : i % 2 == 1 ? "user" : "assistant";
    all.push_back({{"role", role}, {"content", std::string(bytes_each, role[0])}});
  }
  return {{"messages", all}};
}

std::string rendered(std::string_view source, const Json& variables = chat()) {
  return Template(source).render(variables).text;
}

std::string refusal(std::string_view source, const Json& variables = chat()) {
  return failure_of([&] { rendered(source, variables); });
}

/// Each as "message:text".
std::vector<std::string> turns_of(std::string_view source) {
  const Rendering rendering = Template(source).render(chat());
  std::vector<std::string> turns;
  for (const auto& [message, begin, end] : rendering.turns) {
    turns.push_back(fmt::format("{}:{}", message, rendering.text.substr(begin, end - begin)));
  }
  return turns;
}

std::string times(size_t count, std::string_view text) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

TEST(Jinja, RendersAChat) {
  EXPECT_EQ(rendered("{% for m in messages %}\n"
                     "  {% generation %}{{ m.role | upper }}: {{ m['content'] }}\n"
                     "  {% endgeneration %}\n"
                     "{% endfor %}\n"),
            "SYSTEM: s\nUSER: u\nASSISTANT: a\n");
}

TEST(Jinja, TheTimeIsFixedUnlessGiven) {
  constexpr std::string_view kSource = "{{ strftime_now('%d %b %Y %H:%M') }}";
  EXPECT_EQ(rendered(kSource), "01 Jan 2025 00:00");
  EXPECT_EQ(rendered(kSource, {{"now", 1'000'000'000}}), "09 Sep 2001 01:46");
}

TEST(Jinja, ThreadsShareATemplate) {
  const Template shared("{% for m in messages %}{{ 'é:'[1] ~ m.content }}{% endfor %}");
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 50; ++i) EXPECT_EQ(shared.render(chat()).text, ":s:u:a");
    });
  }
}

TEST(JinjaTurns, FollowAMessageThroughSlicesFiltersAndIndices) {
  for (const std::string_view head : {
           "{% for m in messages[1:] %}",
           "{% for m in messages if m.role != 'system' %}",
           "{% for m in messages | rejectattr('role', 'eq', 'system') | list %}",
           "{% for m in [messages[1]] + [dict(messages[2], extra=1)] %}",
           "{% for i in range(1, messages | length) %}{% set m = messages[i] %}",
           "{% set rest = messages[1:] %}{% for i in range(2) %}{% set m = rest[i] %}",
       }) {
    const auto source = fmt::format("^{}{}", head, "<{{ m.content }}>{% endfor %}$");
    EXPECT_THAT(turns_of(source), ElementsAre("1:<u>", "2:<a>")) << head;
  }
}

TEST(JinjaTurns, FollowAMessageThatIsRebuilt) {
  EXPECT_THAT(turns_of("{% set ns = namespace(all=[]) %}{% for m in messages[1:] %}"
                       "{% set text = messages[0].content + m.content | upper %}"
                       "{% set ns.all = ns.all + [{'role': 'any', 'text': text}] %}{% endfor %}"
                       "{% for m in ns.all %}{{ m.text }}{% endfor %}"),
              ElementsAre("1:sU", "2:sA"));
}

TEST(JinjaTurns, SurviveAMacro) {
  EXPECT_THAT(turns_of("{% macro all() %}{% for m in messages %}{{ m.content }}{% endfor %}"
                       "{% endmacro %}^{{ all() }}"),
              ElementsAre("0:s", "1:u", "2:a"));
}

TEST(JinjaTurns, AnInnerLoopKeepsOnlyLaterMessages) {
  EXPECT_THAT(turns_of("{% for m in messages[1:2] %}<{% for other in messages %}"
                       "{{ other.content }}{% endfor %}>{% endfor %}"),
              ElementsAre("1:<su", "2:a", "1:>"));
}

TEST(JinjaTurns, LeaveOutTheIndentationOfALoopThatOnlyInspects) {
  EXPECT_THAT(turns_of("{% for m in messages %} {% endfor %}"
                       "{% for m in messages %}{{ m.content }}{% endfor %}"),
              ElementsAre("0:s", "1:u", "2:a"));
}

TEST(JinjaRefusals, ComeWhenParsingWhereTheyCan) {
  for (const auto& [source, message] : std::vector<std::pair<std::string, std::string>>{
           {"{% include 'a' %}", "the tag 'include' is not supported"},
           {"{% if false %}{{ 1 | urlize }}{% endif %}", "the filter 'urlize' is not supported"},
           {"{{ 1 is filter }}", "the test 'filter' is not supported"},
           {"{% for a in b recursive %}{% endfor %}", "a 'recursive' loop is not supported"},
           {"{% break %}", "'break' is not directly within a loop"},
           {"{% if a %}", "expected 'endif', but the template ends"},
           {"{% if a %}{% endfor %}", "unexpected 'endfor'"},
           {"{{ 1 + }}", "expected an expression, but found '}}'"},
           {"{{ 'a }}", "a string lacks its closing quote"},
           {"{{ 9223372036854775808 }}", "a number beyond 64 bits is not supported"},
       }) {
    const std::string text = "{# a\n #}\n" + source;
    EXPECT_EQ(failure_of([&] { Template{text}; }), "line 3: " + message);
  }
}

TEST(JinjaRefusals, NameTheLineWhenRendering) {
  for (const auto& [source, message] : std::vector<std::pair<std::string, std::string>>{
           {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"},
           {"{{ tools[0] }}", "'tools' is undefined"},
           {"{{ messages.append(1) }}", "'append' is undefined"},
           {"{{ 'a' + 1 }}", "'+' cannot take str and int"},
           {"{{ 'a'.zfill(2) }}", "the function 'zfill' is not supported"},
           {"{{ 'a' | trim(side=1) }}", "'trim' is given the unexpected argument 'side'"},
           {"{{ [1] | map('urlize') | list }}", "the filter 'urlize' is not supported"},
           {"{{ messages | select }}", "printing a generator is not supported"},
           {"{{ 2 ** 63 }}", "integers beyond 64 bits are not supported"},
           {"{{ (-9223372036854775807 - 1) // -1 }}", "integers beyond 64 bits are not supported"},
           {"{{ 1 % 0 }}", "division by zero"},
       }) {
    EXPECT_EQ(refusal("a\n{% macro f() %}\n" + source + "\n{% endmacro %}{{ f() }}"),
              "line 3: " + message);
  }
}

TEST(JinjaRefusals, WhatOutlivesItsScopeIsNotUsed) {
  EXPECT_THAT(refusal("{% set ns = namespace() %}{% for a in [1] %}{% macro f() %}{% endmacro %}"
                      "{% set ns.f = f %}{% endfor %}{{ ns.f() }}"),
              HasSubstr("outside the block that defines it"));
  EXPECT_THAT(refusal("{% set ns = namespace() %}{% for b in [1] %}{% for a in [1, 2] if a %}"
                      "{% set ns.l = loop %}{% break %}{% endfor %}{% endfor %}{{ ns.l.last }}"),
              HasSubstr("after its end"));
}

TEST(JinjaLimits, StopATemplateThatRunsAway) {
  const auto repeating = [](std::string_view first, std::string_view next) {
    return fmt::format(
        "{{% set ns = namespace(a={}) %}}{{% for i in range(999) %}}"
        "{{% set ns.a = {} %}}{{% endfor %}}",
        first, next);
  };
  EXPECT_THAT(refusal(times(3, "{% for i in range(99999) %}") + times(3, "{% endfor %}")),
              HasSubstr("steps"));
  EXPECT_THAT(refusal("{{ range(100001) }}"), HasSubstr("more than 100000 items"));
  EXPECT_THAT(refusal("{{ 'ab' * 2 ** 62 }}"), HasSubstr("a text or a list of more than"));
  EXPECT_THAT(refusal(repeating("'a'", "ns.a ~ ns.a")), HasSubstr("a text or a list of more than"));
  EXPECT_THAT(refusal(repeating("[1]", "ns.a + ns.a")), HasSubstr("a text or a list of more than"));
  EXPECT_THAT(refusal(repeating("'a' * 999999", "namespace(a=ns.a ~ 1).a")),
              HasSubstr("holds more"));
}

TEST(JinjaLimits, KeepTheStackShallow) {
  for (const std::string& source : {
           "{{ " + times(9999, "(") + " }}",
           "{{ " + times(9999, "not ") + " }}",
           "{{ " + times(9999, "-") + " }}",
           "{{ a" + times(9999, " | trim") + " }}",
           "{% set " + times(9999, "(") + " %}",
           times(9999, "{% if a %}"),
           "{{ 'a' | map(" + times(999, "'map', ") + ") }}",
           std::string("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"),
           times(999, "{% set a = [a] %}"),
       }) {
    EXPECT_THAT(refusal(source), HasSubstr("levels deep")) << source.substr(0, 40);
  }
  EXPECT_THAT(refusal("", {{"a", Json::parse(times(200, "[") + times(200, "]"))}}),
              HasSubstr("levels deep"));
}

TEST(JinjaLimits, ANamespaceMayHoldItself) {
  EXPECT_EQ(rendered("{% set ns = namespace(a=1) %}{% set ns.all = [ns] %}{{ ns.all[0].a }}"), "1");
}

TEST(JinjaLimits, GrowWithTheChat) {
  const Template plain("{% for m in messages %}{{ '<' + m.content | trim + '>' }}{% endfor %}");
  const Rendering rendering = plain.render(chat(5000, 4000));
  EXPECT_EQ(rendering.text.size(), 5000 * 4002);
  EXPECT_EQ(rendering.turns.size(), 5000);
}

void expect_valid_turns_or_a_refusal(const std::string& source, const Json& variables) {
  try {
    const Rendering rendering = Template(source).render(variables);
    size_t last_end = 0;
    for (const auto& [message, begin, end] : rendering.turns) {
      EXPECT_TRUE(message < variables["messages"].size() && last_end <= begin && begin < end)
          << source;
      last_end = end;
    }
    EXPECT_LE(last_end, rendering.text.size()) << source;
  } catch (const InputError& error) {
    EXPECT_THAT(error.what(), testing::StartsWith("line ")) << source;
  }
}

TEST(JinjaFuzz, OnlyInputErrorsEscape) {
  const auto words_of = [](const std::string& text) {
    std::istringstream stream(text);
    return std::vector(std::istream_iterator<std::string>(stream), {});
  };
  const std::vector seeds = {
      words_of(
          "{% for m in messages [ 1 : ] if m %} {{ m . role + 'é' * loop . index }} {% endfor %}"),
      words_of("{% macro f ( a , b = 2 ) %} {% for m in a %} {{ m | tojson ( indent = b ) }} "
               "{% endfor %} {% endmacro %} {{ f ( messages ) }}"),
      words_of("{% set a %} {% for i in range ( 3 ) %} {{ messages [ i ] . content . split ( 'u' ) "
               "[ -1 ] }} {% endfor %} {% endset %} {{ a }} {{ '%5s' % a [ : : -1 ] }}"),
      words_of(
          "{{ messages | map ( attribute = 'role' ) | sort | join ( 1.5 ) if 1 is odd else { } }}"),
  };
  auto words = words_of("{# #} {%- -%} raw break none ** // ~ ' \\ \xFF 0 9223372036854775807 not");
  for (const auto& seed : seeds) words.insert(words.end(), seed.begin(), seed.end());

  std::mt19937 random(0);
  const auto pick = [&](auto& items) -> auto& { return items[random() % items.size()]; };
  const Json variables = chat();
  for (int round = 0; round < 5000; ++round) {
    auto mutant = pick(seeds);
    const size_t changes = round % 5 == 0 ? 2 * mutant.size() : 1 + round % 2;
    for (size_t i = 0; i < changes; ++i) pick(mutant) = pick(words);
    std::string source;
    for (const std::string& word : mutant) source += word + ' ';
    expect_valid_turns_or_a_refusal(source, variables);
  }
}

}  // namespace
}  // namespace tutti::jinja

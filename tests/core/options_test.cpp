#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "core/options/registry.h"
#include "tests/failure.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

const Registry<double>& optimizers() {
  static const auto registry = [] {
    Registry<double> result("optimizer");
    const Option rate = option::real("lr", "Learning rate.").defaults_to(1e-3).at_least(0);
    const auto make = [](const Setting& s) { return std::make_unique<double>(s["lr"].real()); };
    result.add({"sgd", "Descent.", {rate, option::real("momentum", "").defaults_to(0).below(1)}},
               make);
    result.add({"adam", "Adam.", {rate, option::real("eps", "Floor.").defaults_to(1e-8)}}, make);
    return result;
  }();
  return registry;
}

Option job() {
  using namespace option;
  return section(
      "", "",
      {component("optimizer", "How to step.", optimizers()).defaults_to("sgd"),
       section("train", "",
               {either("threads", "", {word("auto"), integer().at_least(1)})
                    .defaults_to("auto")
                    .operational(),
                either("every", "", {integer(), duration()}).defaults_to(500),
                integer("steps", "").defaults_to(nullptr), flag("shuffle", "").defaults_to(true)}),
       list("sizes", "", integer()).defaults_to(Setting::list({3, 4})),
       path("data", "").defaults_to(nullptr)});
}

Setting on_line(int line, Setting value) {
  value.set_origin({.source = "job.yaml", .line = line, .folder = "/configs"});
  return value;
}

Setting one(std::string key, Setting value) {
  return Setting::map({{std::move(key), std::move(value)}});
}

std::string fault_in(const Setting& given) {
  return failure_of([&] { resolve(job(), given); });
}

TEST(Resolve, FillsInDefaultsAndExpandsShortForms) {
  EXPECT_EQ(to_string(resolve(job(), one("optimizer", "adam"))),
            "{optimizer: {name: adam, lr: 0.001, eps: 1e-08}, train: {threads: auto, every: 500, "
            "steps: null, shuffle: true}, sizes: [3, 4], data: null}");
}

TEST(Resolve, SpellsEqualValuesAlike) {
  for (const char* rate : {"1e-3", "1.0e-3", "0.001", "+.001", "1E-3"}) {
    EXPECT_EQ(resolve(job(), one("optimizer", one("lr", rate)))["optimizer"]["lr"].text(), "0.001");
  }
  const Setting train =
      resolve(job(), one("train", Setting::map({{"steps", "1e5"}, {"shuffle", "False"}})))["train"];
  EXPECT_EQ(train["steps"].text(), "100000");
  EXPECT_EQ(train["shuffle"].text(), "false");
}

TEST(Resolve, SaysWhereWhatAndHowToMend) {
  EXPECT_EQ(fault_in(one("optimizer", one("momentun", on_line(12, 0.9)))),
            "job.yaml:12: unknown key 'optimizer.momentun'; did you mean 'momentum'?");
  EXPECT_EQ(fault_in(one("optimizer", one("betas", on_line(2, 0.9)))),
            "job.yaml:2: unknown key 'optimizer.betas'; choose name, lr or momentum");
  EXPECT_EQ(fault_in(one("optimizer", on_line(3, "Adam"))),
            "job.yaml:3: optimizer: unknown optimizer 'Adam'; did you mean 'adam'?");
  EXPECT_EQ(fault_in(one("optimizer", one("lr", on_line(4, "1e-3x")))),
            "job.yaml:4: optimizer.lr: expected a number, not '1e-3x'");
  EXPECT_EQ(fault_in(one("optimizer", one("momentum", on_line(5, 1)))),
            "job.yaml:5: optimizer.momentum: expected a number (below 1), not '1'");
  EXPECT_EQ(fault_in(one("train", one("threads", on_line(6, 0)))),
            "job.yaml:6: train.threads: expected auto or a whole number (at least 1), not '0'");
  EXPECT_EQ(fault_in(one("sizes", Setting::list({1, on_line(7, 2.5)}))),
            "job.yaml:7: sizes[1]: expected a whole number, not '2.5'");
}

TEST(Resolve, RefusesNumbersThatAreNotFiniteOrDoNotFit) {
  for (const char* rate : {"nan", "inf", "1e999", "", "0x10", "+-1"}) {
    EXPECT_THAT(fault_in(one("optimizer", one("lr", rate))), HasSubstr("expected a number"));
  }
  EXPECT_THAT(fault_in(one("train", one("steps", "99999999999999999999"))),
              HasSubstr("expected a whole number"));
}

TEST(Resolve, NamesAMissingKeyEvenWhenItsSectionIsLeftOut) {
  const Option root =
      option::section("", "", {option::section("data", "", {option::path("train", "The file.")})});
  EXPECT_EQ(failure_of([&] { resolve(root, on_line(1, Setting::map())); }),
            "job.yaml:1: missing key 'data.train', which takes a path. The file.");
}

TEST(Resolve, ReportsTheFaultInsideTheIntendedAlternative) {
  const Option model = option::either("model", "",
                                      {option::component("", "", optimizers()),
                                       option::section("", "", {option::path("onnx", "")})});
  EXPECT_THAT(failure_of([&] { resolve(model, Setting::map({{"onnx", "a"}, {"frozen", 1}})); }),
              HasSubstr("unknown key 'model.frozen'"));
  EXPECT_THAT(failure_of([&] { resolve(model, "sdg"); }), HasSubstr("did you mean 'sgd'?"));
  EXPECT_EQ(to_string(merge(model, "sgd", one("onnx", "a"))), "{onnx: a}");
  EXPECT_EQ(to_string(merge(model, "sgd", one("lr", 2))), "{name: sgd, lr: 2}");
}

TEST(Paths, AreRelativeToWhereTheyWereWritten) {
  EXPECT_EQ(resolve(option::path(), on_line(1, "./../x/")).path(), "/configs/../x");
  EXPECT_EQ(resolve(option::path().from_working_folder(), on_line(1, "x")).path(),
            std::filesystem::current_path() / "x");
}

TEST(Paths, ExpandVariablesOnlyOnce) {
  setenv("TUTTI_TEST_FOLDER", "/a$${b}", 1);
  const Setting once = resolve(option::path(), "${TUTTI_TEST_FOLDER}/$${c}/$d");
  EXPECT_EQ(once.path(), "/a$${b}/${c}/$d");
  EXPECT_EQ(resolve(option::path(), once).text(), once.text());
  unsetenv("TUTTI_TEST_FOLDER");
  EXPECT_THAT(fault_in(one("data", on_line(9, "${TUTTI_TEST_FOLDER}/x"))),
              HasSubstr("job.yaml:9: data: the environment variable TUTTI_TEST_FOLDER is not set"));
  EXPECT_THAT(fault_in(one("data", "${OPEN")), HasSubstr("no closing"));
}

TEST(Durations, NeedAUnit) {
  EXPECT_EQ(Setting("1.5h").seconds(), 5400);
  EXPECT_EQ(Setting("10m").seconds(), 600);
  EXPECT_EQ(Setting("250ms").seconds(), 0.25);
  EXPECT_FALSE(Setting("10").is_duration());
  EXPECT_FALSE(Setting("-1s").is_duration());
}

TEST(Merge, MergesMapsAndReplacesLists) {
  const Setting base = Setting::map({{"train", one("steps", 5)}, {"sizes", Setting::list({1, 2})}});
  const Setting over = Setting::map({{"train", one("every", 7)}, {"sizes", Setting::list({9})}});
  EXPECT_EQ(to_string(merge(job(), base, over)), "{train: {steps: 5, every: 7}, sizes: [9]}");
}

TEST(Merge, ANewNameDropsOnlyTheInheritedKeysThatItLacks) {
  const Option optimizer = option::component("optimizer", "", optimizers());
  const Setting base = Setting::map({{"name", "sgd"}, {"lr", 2}, {"momentum", 0.5}});
  EXPECT_EQ(to_string(merge(optimizer, base, "adam")), "{lr: 2, name: adam}");
  EXPECT_EQ(to_string(merge(optimizer, base, "sgd")), "{name: sgd, lr: 2, momentum: 0.5}");
  EXPECT_EQ(to_string(merge(optimizer, base, Setting::map({{"name", "adam"}, {"momentum", 0}}))),
            "{lr: 2, name: adam, momentum: 0}");
}

TEST(DefiningSettings, LeaveOutPathsAndOperationalOptions) {
  const Setting given = Setting::map({{"data", "/x"}, {"train", one("every", "2m")}});
  EXPECT_THAT(defining_settings(job(), resolve(job(), given)),
              ElementsAre(Pair("optimizer.lr", "0.001"), Pair("optimizer.momentum", "0"),
                          Pair("optimizer.name", "sgd"), Pair("sizes", "[3, 4]"),
                          Pair("train.every", "120s"), Pair("train.shuffle", "true"),
                          Pair("train.steps", "null")));
}

TEST(Describe, ListsKeysAndComponents) {
  const std::string text = describe(job());
  EXPECT_THAT(text,
              HasSubstr("| `train.threads` | auto or a whole number (at least 1) | `auto` |"));
  EXPECT_THAT(text, HasSubstr("### `adam`\n\nAdam.\n"));
  EXPECT_THAT(text, HasSubstr("| `eps` | a number | `1e-08` | Floor. |"));
}

TEST(Registry, BuildsFromResolvedSettingsAndRefusesATakenName) {
  EXPECT_EQ(*optimizers().create("adam"), 1e-3);
  Registry<double> copy = optimizers();
  const auto nothing = [](const Setting&) { return nullptr; };
  EXPECT_THAT(failure_of<Error>([&] { copy.add({.name = "sgd"}, nothing); }), HasSubstr("already"));
}

}  // namespace
}  // namespace tutti

#include "launch/config/config_file.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "core/options/registry.h"
#include "launch/config/yaml.h"
#include "tests/failure.h"
#include "tests/scratch_folder.h"

namespace tutti {
namespace {

using testing::EndsWith;
using testing::HasSubstr;

class ConfigFile : public testing::Test {
 protected:
  ConfigFile() {
    const Option rate = option::real("lr", "").defaults_to(1);
    const auto nothing = [](const Setting&) { return nullptr; };
    optimizers.add({"sgd", "", {rate, option::real("momentum", "").defaults_to(0)}}, nothing);
    optimizers.add({"adam", "", {rate}}, nothing);
  }

  Setting load(std::string_view text, const std::vector<std::string>& overrides = {}) const {
    return load_config(job, folder.write("job.yaml", text), overrides);
  }
  std::string fault_in(std::string_view text,
                       const std::vector<std::string>& overrides = {}) const {
    return failure_of([&] { load(text, overrides); });
  }

  ScratchFolder folder;
  Registry<int> optimizers{"optimizer"};
  Option job =
      option::section("", "",
                      {option::component("optimizer", "", optimizers).defaults_to("sgd"),
                       option::path("data", "").defaults_to(nullptr),
                       option::path("output", "").defaults_to("run").from_working_folder()});
};

TEST_F(ConfigFile, InheritsThroughAChainWithPathsRelativeToEachFile) {
  folder.write("a/base.yaml", "extends: b/root.yaml\noptimizer: {lr: 2}\noutput: out");
  folder.write("a/b/root.yaml", "optimizer: {name: sgd, lr: 3, momentum: 0.5}\ndata: x.npy");
  const Setting config = load("extends: a/base.yaml");
  EXPECT_EQ(to_string(config["optimizer"]), "{name: sgd, lr: 2, momentum: 0.5}");
  EXPECT_EQ(config["data"].path(), folder / "a/b/x.npy");
  EXPECT_EQ(config["output"].path(), std::filesystem::current_path() / "out");
}

TEST_F(ConfigFile, OverridesAreYamlAndLaterOnesWin) {
  const Setting config =
      load("optimizer: {name: sgd, momentum: 0.5}\ndata: x",
           {"optimizer=adam", "optimizer.lr=5", "optimizer={lr: 6}", "data=y=1"});
  EXPECT_EQ(to_string(config["optimizer"]), "{name: adam, lr: 6}");
  EXPECT_EQ(config["data"].path(), std::filesystem::current_path() / "y=1");
  EXPECT_TRUE(load("data: x", {"data=null"})["data"].is_null());
}

TEST_F(ConfigFile, NeverDropsAKeyOfTheCommandLine) {
  EXPECT_EQ(fault_in("optimizer: sgd", {"optimizer.momentum=0.5", "optimizer.name=adam"}),
            "command line: unknown key 'optimizer.momentum'; choose name or lr");
}

TEST_F(ConfigFile, BlamesTheFileThatHoldsTheFault) {
  folder.write("base.yaml", "optimizer:\n  name: sgd\n  momentun: 0.9\n");
  EXPECT_THAT(fault_in("extends: base.yaml\noptimizer: {lr: 2}"),
              EndsWith("base.yaml:3: unknown key 'optimizer.momentun'; did you mean 'momentum'?"));
  EXPECT_THAT(fault_in("\nextends: none.yaml"), HasSubstr("job.yaml:2: extends: cannot open"));
  EXPECT_THAT(fault_in("- a"), HasSubstr("job.yaml:1: expected lines of 'key: value'"));
  EXPECT_THAT(failure_of([&] { load_config(job, folder.path()); }), HasSubstr("Is a directory"));
}

TEST_F(ConfigFile, RefusesACycleUnderAnyName) {
  folder.write("a/base.yaml", "extends: ../job.yaml");
  EXPECT_THAT(fault_in("extends: a/base.yaml"),
              HasSubstr("base.yaml:1: extends: these files extend each other in a cycle"));
}

TEST_F(ConfigFile, RefusesAMalformedOverride) {
  for (const char* text : {"optimizer.lr", "=1", "optimizer..lr=1", "optimizer.=1"}) {
    EXPECT_THAT(fault_in("", {text}), HasSubstr("command line: expected key=value"));
  }
  EXPECT_THAT(fault_in("", {"data=[a"}), HasSubstr("command line: this is not valid YAML"));
}

TEST_F(ConfigFile, AResolvedConfigRunsAsItIsFromAnotherFolder) {
  const Setting config = load("data: 'a $${b} #: \"c\".npy'");
  const Setting again = load_config(job, folder.write("run/config.yaml", to_yaml(config)));
  EXPECT_EQ(again["data"].path(), folder / "a ${b} #: \"c\".npy");
  EXPECT_EQ(to_string(again), to_string(config));
}

}  // namespace
}  // namespace tutti

#include "launch/cluster/supervisor.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "dist/mpi/communicator.h"
#include "launch/config/config_options.h"
#include "launch/config/yaml.h"
#include "tests/failure.h"

namespace tutti {
namespace {

using testing::HasSubstr;

std::string listing(const std::string& file) {
  std::string text;
  for (const Host& host : parse_hosts(file, "hosts"))
    text += fmt::format("{}={} ", host.name, host.slots.value_or(0));
  return text;
}

TEST(HostFile, ReadsAlikeHoweverItWasWritten) {
  for (const char* file :
       {"a slots=2\nb.example\n",
        "\xEF\xBB\xBF# Our nodes\r\n\r\nA\tSlots=2 max_slots=4 # two\r\nb.example",
        "a:2\rb.example\r", "a\nb.example\na\n"}) {
    EXPECT_EQ(listing(file), "a=2 b.example=0 ") << file;
  }
}

TEST(HostFile, AFaultNamesItsLine) {
  const auto failure = [](const std::string& file) { return failure_of([&] { listing(file); }); };
  EXPECT_THAT(failure("a\n\nb slots=two\n"), HasSubstr("hosts:3: slots must be a number"));
  EXPECT_THAT(failure("a slots=0"), HasSubstr("hosts:1: slots must be a number"));
  EXPECT_THAT(failure("a\n-oProxyCommand=x"),
              HasSubstr("hosts:2: '-oproxycommand=x' is not a host's name"));
  EXPECT_THAT(failure("a,b"), HasSubstr("hosts:1: 'a,b' is not"));
  EXPECT_THAT(failure("a b"), HasSubstr("hosts:1: 'b' is not understood"));
  EXPECT_THAT(failure("# none\n"), HasSubstr("names no host"));
  EXPECT_THAT(failure(std::string(2 << 20, '\n')), HasSubstr("over 1 MiB"));
}

Hosts two_hosts() {
  const Interface containers{"docker0", "172.17.0.1", "172.17.0.0/16"};
  return {{.name = "10.1.0.1",
           .slots = 4,
           .cores = 32,
           .interfaces = {containers, {"eth0", "10.1.0.1", "10.1.0.0/16"}}},
          {.name = "10.1.0.2",
           .slots = 4,
           .cores = 24,
           .interfaces = {containers, {"ens5", "10.1.0.2", "10.1.0.0/16"}}}};
}

TEST(Launch, ChoosesTheSubnetThatJoinsTheHosts) {
  EXPECT_EQ(common_subnet(two_hosts()), "10.1.0.0/16");
}

TEST(Launch, BindsEachRankToItsShareOfTheCores) {
  if (!is_open_mpi()) GTEST_SKIP() << "these are Open MPI's options";
  Hosts hosts = two_hosts();
  const Setting config = Setting::map(
      {{"launch", resolve(launch_options(), parse_yaml("interface: 10.1.0.0/16", {}))}});
  const auto command = [&] {
    return fmt::to_string(fmt::join(
        mpirun_command(place_ranks({hosts.data(), &hosts[1]}, 7), config, RunFolder("run")), " "));
  };
  EXPECT_THAT(command(), HasSubstr("-n 7 --host 10.1.0.1:4,10.1.0.2:3"));
  EXPECT_THAT(command(), HasSubstr("--map-by slot:PE=8 --bind-to core"));
  EXPECT_THAT(command(), HasSubstr("--mca btl_tcp_if_include 10.1.0.0/16"));
  hosts[1].cores = 2;
  EXPECT_THAT(command(), HasSubstr("--oversubscribe --map-by slot --bind-to none"));
}

TEST(ChildProcess, AShellReadsQuotedWordsBackUnchanged) {
  const Words words{"printf",     "[%s]", "a b", "it's", "\"$HOME\" `id` \\",
                    "two\nlines", "",     "*",   "~"};
  EXPECT_EQ(ChildProcess({"sh", "-c", shell_command(words)}).finish(60).output,
            "[a b][it's][\"$HOME\" `id` \\][two\nlines][][*][~]");
}

}  // namespace
}  // namespace tutti

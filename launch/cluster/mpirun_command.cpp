#include "launch/cluster/mpirun_command.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#include "dist/mpi/communicator.h"
#include "launch/config/secrets.h"

namespace tutti {
namespace {

void add_words(Words& command, const Words& more) {
  command.insert(command.end(), more.begin(), more.end());
}

Words words_in(const Setting& list) {
  Words words;
  for (const Setting& word : list.items()) words.push_back(word.text());
  return words;
}

std::string login_of(const Host& host) { return host.is_local ? host.name : host.login(); }

bool is_all_local(const Placements& placements) {
  return placements.size() == 1 && placements[0].host->is_local;
}

/// As in "a:4,b:3".
std::string host_list(const Placements& placements) {
  Words hosts;
  for (const auto& [host, ranks] : placements)
    hosts.push_back(fmt::format("{}:{}", login_of(*host), ranks));
  return fmt::to_string(fmt::join(hosts, ","));
}

struct Binding {
  Binding(const Placements& placements, const Setting& launch) {
    for (const auto& [host, ranks] : placements) {
      cores = std::min(cores, host->cores / ranks);
      binds = binds || (ranks > 1 && launch["bind"].flag());
    }
    binds = binds && cores > 0;
  }

  int cores = INT_MAX;  ///< For each rank. It is 0 if a host has more ranks than cores.
  bool binds = false;
};

/// The names that an interface or a subnet has on the hosts, the first host's first.
Words interface_names(const Placements& placements, const std::string& wanted) {
  Words names;
  for (const Placement& placement : placements) {
    for (const Interface& interface : placement.host->interfaces) {
      if ((interface.name == wanted || interface.subnet == wanted) &&
          std::ranges::count(names, interface.name) == 0)
        names.push_back(interface.name);
    }
  }
  return names;
}

/// NCCL knows interfaces by name only, and takes the first of a list that a host has.
constexpr const char* kNcclInterface = "NCCL_SOCKET_IFNAME";

/// Only a host file can give each host a login name.
Words open_mpi_hosts(const Placements& placements, const std::filesystem::path& file) {
  const std::string hosts = host_list(placements);
  if (hosts.find('@') == std::string::npos) return {"--host", hosts};
  std::string lines;
  for (const auto& [host, ranks] : placements)
    lines += fmt::format("{} slots={}\n", login_of(*host), ranks);
  write_file_atomically(file, lines);
  return {"--hostfile", shown(file)};
}

Words open_mpi_options(const Placements& placements, const Setting& launch, const RunFolder& folder,
                       std::optional<int> group) {
  Words words = open_mpi_hosts(placements,
                               group ? folder.group_logs(*group) / "hosts" : folder.launch_hosts());
  add_words(words, {"--tag-output", "--stdin", group ? "0" : "none"});
  // After a failure mpirun would sleep for two seconds, and hold back what the ranks say of it.
  add_words(words, {"--mca", "odls_base_sigkill_timeout", "0"});
  if (geteuid() == 0) words.emplace_back("--allow-run-as-root");

  const Binding binding(placements, launch);
  if (binding.cores == 0) words.emplace_back("--oversubscribe");
  add_words(words, {"--map-by", binding.binds ? fmt::format("slot:PE={}", binding.cores) : "slot",
                    "--bind-to", binding.binds ? "core" : "none"});
  if (binding.cores == 0) add_words(words, {"--mca", "mpi_yield_when_idle", "1"});
  if (is_all_local(placements)) return words;

  add_words(words, {"--mca", "plm_rsh_agent",
                    fmt::to_string(fmt::join(words_in(launch["remote_shell"]), " "))});
  if (launch["interface"].is_null()) return words;
  const std::string& wanted = launch["interface"].text();
  add_words(words, {"--mca", "btl_tcp_if_include", wanted, "--mca", "oob_tcp_if_include", wanted});
  if (std::getenv(kNcclInterface) == nullptr)
    add_words(words, {"-x", fmt::format("{}=={}", kNcclInterface,
                                        fmt::join(interface_names(placements, wanted), ","))});
  return words;
}

Words hydra_options(const Placements& placements, const Setting& config, const RunFolder& folder) {
  const Setting& launch = config["launch"];
  const Binding binding(placements, launch);
  // The tag is like Open MPI's, but cannot tell the two streams apart.
  Words words{"-hosts",           host_list(placements),
              "-prepend-pattern", "[0,%r]<std>:",
              "-bind-to",         binding.binds ? fmt::format("core:{}", binding.cores) : "none"};
  if (is_all_local(placements)) return words;

  // Hydra gives its remote shell no options, so a script does.
  write_file_atomically(
      folder.launch_shell(),
      fmt::format("#!/bin/sh\nexec {} \"$@\"\n", shell_command(words_in(launch["remote_shell"]))),
      access_for(config));
  permissions(folder.launch_shell(), std::filesystem::perms::owner_exec,
              std::filesystem::perm_options::add);
  add_words(words, {"-launcher", "rsh", "-launcher-exec", shown(folder.launch_shell())});
  if (launch["interface"].is_null()) return words;
  const Words names = interface_names(placements, launch["interface"].text());
  if (!names.empty()) add_words(words, {"-iface", names.front()});
  if (std::getenv(kNcclInterface) == nullptr)
    add_words(words, {"-genv", kNcclInterface, fmt::format("={}", fmt::join(names, ","))});
  return words;
}

}  // namespace

Words mpirun_command(const Placements& placements, Setting config, const RunFolder& folder,
                     std::optional<int> group) {
  Setting launch = config["launch"];
  if (group) launch.set("bind", false);
  config.set("launch", launch);
  int total = 0;
  for (const Placement& placement : placements) total += placement.ranks;
  Words words{"mpirun", "-n", std::to_string(total)};
  add_words(words, is_open_mpi() ? open_mpi_options(placements, launch, folder, group)
                                 : hydra_options(placements, config, folder));
  add_words(words, words_in(launch["mpirun_options"]));
  return words;
}

}  // namespace tutti

#pragma once

// The hosts of a multi-node job: the host file, and the checks that `tutti launch` makes on each
// before it starts.

#include <filesystem>
#include <optional>

#include "core/options/setting.h"
#include "dist/agreement.h"
#include "dist/interfaces.h"
#include "launch/cluster/child_process.h"

namespace tutti {

struct Host {
  /// What the remote shell is given.
  std::string login() const { return user.empty() ? name : user + '@' + name; }

  std::string name;          ///< As the host file has it.
  std::string user;          ///< To log in as, if the file says.
  std::optional<int> slots;  ///< The most ranks that it takes, if the file says.
  bool is_local = false;

  // What `probe_hosts` finds there.
  std::string own_name;  ///< What its ranks call it.
  int cores = 1;
  int gpus = 0;
  std::vector<Interface> interfaces;
};
using Hosts = std::vector<Host>;

/// Reads lines of `HOST`, `HOST slots=N` or `HOST:N`, with any `USER@` first. A host that is
/// repeated has a slot for each line. Throws an `InputError` that names `source` and the line.
Hosts parse_hosts(std::string_view text, const std::string& source);

/// The hosts of a file, with this one first, or else this host alone.
Hosts read_hosts(const std::optional<std::filesystem::path>& file);

/// Whether each host answers the config's `launch.remote_shell` in time.
std::vector<bool> reachable(const Hosts& hosts, const Setting& config);

/// Has every host check the job, and fills in what it finds. Throws an `InputError` that names the
/// host if one does not answer, rejects the job, or has another build or other data.
void probe_hosts(Hosts& hosts, const Setting& config);

/// What a host answers to that: it is the hidden command `probe`.
std::string answer_probe(const Setting& config);

/// The subnet for the job's traffic, if one joins all the hosts.
std::optional<std::string> common_subnet(const Hosts& hosts);

}  // namespace tutti

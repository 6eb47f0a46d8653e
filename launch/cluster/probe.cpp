#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <set>

#include "core/backends/gpu.h"
#include "core/base/stopwatch.h"
#include "launch/cluster/hosts.h"
#include "launch/config/yaml.h"
#include "launch/process/invocation.h"
#include "launch/process/processors.h"
#include "train/job.h"

namespace tutti {
namespace {

/// What a login script prints comes before this line.
constexpr std::string_view kAnswerMark = "# tutti probe\n";
constexpr size_t kAtOnce = 64;
/// A shell adds this to the number of the signal that ended its command.
constexpr int kSignalStatus = 128;

Words on_host(const Host& host, const Setting& config, Words command) {
  if (host.is_local) return command;
  Words words;
  for (const Setting& word : config["launch"]["remote_shell"].items()) words.push_back(word.text());
  words.insert(words.end(), {host.login(), shell_command(command)});
  return words;
}

std::vector<ChildProcess::Result> run_on_all(const Hosts& hosts, const Setting& config,
                                             const Words& command, const std::string& input,
                                             double seconds) {
  std::vector<ChildProcess::Result> results;
  while (results.size() < hosts.size()) {
    std::deque<ChildProcess> children;
    for (size_t i = results.size(); i < hosts.size() && children.size() < kAtOnce; ++i)
      children.emplace_back(on_host(hosts[i], config, command), ChildProcess::Options{input});
    const auto start = Clock::now();
    for (ChildProcess& child : children)
      results.push_back(child.finish(seconds - seconds_since(start)));
  }
  return results;
}

std::string last_words(std::string output) {
  if (const size_t error = output.rfind("tutti: "); error != std::string::npos)
    output.erase(0, error + 7);
  output.erase(output.find_last_not_of("\r\n") + 1);
  return output;
}

bool was_killed(const ChildProcess::Result& result) {
  return result.status > kSignalStatus && result.status < kSignalStatus + NSIG;
}

/// Runs `tutti probe` on each host. One that is killed, as for want of memory, gets further tries.
std::vector<ChildProcess::Result> ask_all(const Hosts& hosts, const Setting& config) {
  constexpr int kTries = 3;
  const auto ask = [&](const Hosts& some) {
    return run_on_all(some, config, {own_program(), "probe"}, to_yaml(config),
                      config["sync"]["timeout"].seconds());
  };
  std::vector<ChildProcess::Result> answers = ask(hosts);
  for (size_t i = 0; i < hosts.size(); ++i) {
    for (int tries = 1; was_killed(answers[i]); ++tries) {
      if (tries == kTries) {
        throw Error(fmt::format(
            "the process that checks the job on {} was ended by a signal {} times: {}\n{}",
            hosts[i].name, kTries, strsignal(*answers[i].status - kSignalStatus),
            last_words(answers[i].output)));
      }
      answers[i] = ask({hosts[i]}).front();
    }
  }
  return answers;
}

Facts take_answer(Host& host, const std::string& output) {
  const Setting answer =
      parse_yaml(output.substr(output.rfind(kAnswerMark)), {"the answer of " + host.name});
  host.own_name = answer["name"].text();
  host.cores = static_cast<int>(answer["cores"].integer());
  host.gpus = static_cast<int>(answer["gpus"].integer());
  for (const Setting& entry : answer["interfaces"].items())
    host.interfaces.push_back(
        {entry["name"].text(), entry["address"].text(), entry["subnet"].text()});
  Facts facts;
  for (const std::string& key : answer["facts"].keys()) facts[key] = answer["facts"][key].text();
  return facts;
}

}  // namespace

std::string answer_probe(const Setting& config) {
  if (const Setting& interface = config["launch"]["interface"]; !interface.is_null())
    find_interface(interface.text());
  const GpuProbe gpus = config["device"].is("cpu") ? GpuProbe() : probe_gpus();
  if (config["device"].is("cuda") && gpus.count == 0) config["device"].reject(gpus.problem);

  Setting facts = Setting::map({{"build", build_name()}});
  try {
    Indexes none(Indexes::Duty::await);
    const Job job(config, &none);
    facts.set("the content of data.train", job.training.dataset().fingerprint());
    if (job.evaluation)
      facts.set("the content of data.eval", job.evaluation->dataset().fingerprint());
  } catch (const Indexes::Awaited&) {
    // The data is there. Rank 0 alone will list it, and the ranks will compare it.
    facts.set("data.train", "indexed");
  }
  std::vector<Setting> interfaces;
  for (const Interface& interface : network_interfaces()) {
    if (!interface.is_loopback)
      interfaces.push_back(Setting::map({{"name", interface.name},
                                         {"address", interface.address},
                                         {"subnet", interface.subnet}}));
  }
  const std::unique_ptr<Communicator> alone = single_process();
  return fmt::format("\n{}{}", kAnswerMark,
                     to_yaml(Setting::map({{"name", alone->host_name()},
                                           {"cores", share_cores(*alone).threads},
                                           {"gpus", gpus.count},
                                           {"interfaces", Setting::list(interfaces)},
                                           {"facts", facts}})));
}

std::vector<bool> reachable(const Hosts& hosts, const Setting& config) {
  std::vector<bool> answers;
  for (const ChildProcess::Result& result :
       run_on_all(hosts, config, {"true"}, "", config["health"]["timeout"].seconds()))
    answers.push_back(result.status == 0);
  return answers;
}

void probe_hosts(Hosts& hosts, const Setting& config) {
  const auto reject = [&](const Host& host, const std::string& problem) {
    throw InputError(hosts.size() == 1 ? problem : fmt::format("{}: {}", host.name, problem));
  };
  const double patience = config["health"]["timeout"].seconds();
  const auto calls = run_on_all(hosts, config, {"true"}, "", patience);
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (calls[i].status == 0) continue;
    reject(hosts[i], fmt::format("launch.remote_shell cannot reach it without a password: {}",
                                 calls[i].status ? last_words(calls[i].output)
                                                 : fmt::format("no answer in {:g} s", patience)));
  }

  const std::vector<ChildProcess::Result> answers = ask_all(hosts, config);
  Facts first;
  for (size_t i = 0; i < hosts.size(); ++i) {
    const auto& [status, output] = answers[i];
    if (!status) reject(hosts[i], "checking the data took longer than sync.timeout");
    if (status != 0 || output.find(kAnswerMark) == std::string::npos) {
      const bool is_absent = status == 127;
      if (status == static_cast<int>(ExitStatus::failed))
        throw Error(fmt::format("{}: {}", hosts[i].name, last_words(output)));
      reject(hosts[i], last_words(output) +
                           (is_absent ? "; install tutti at the same path on every host" : ""));
    }
    const Facts facts = take_answer(hosts[i], output);
    if (i == 0) first = facts;
    const std::string changes =
        differences(first, "on " + hosts[0].name, facts, "on " + hosts[i].name);
    if (!changes.empty()) reject(hosts[i], "it differs from the first host:" + changes);
  }
}

// A bridge for containers has the same subnet everywhere too, but also the same address.
std::optional<std::string> common_subnet(const Hosts& hosts) {
  std::optional<std::string> chosen;
  const std::vector<std::string> named = addresses_of(hosts.back().name);
  for (const Interface& candidate : hosts.back().interfaces) {
    std::set<std::string> addresses;
    for (const Host& host : hosts) {
      const auto found = std::ranges::find(host.interfaces, candidate.subnet, &Interface::subnet);
      if (found != host.interfaces.end()) addresses.insert(found->address);
    }
    if (addresses.size() == hosts.size() &&
        (!chosen || std::ranges::count(named, candidate.address) > 0))
      chosen = candidate.subnet;
  }
  return chosen;
}

}  // namespace tutti

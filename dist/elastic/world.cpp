#include "dist/elastic/world.h"

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>

#include "core/base/error.h"
#include "dist/elastic/mesh_communicator.h"
#include "dist/staged.h"

namespace tutti {
namespace {

/// Collectives over all ranks, in three stages: within each group, between the leaders, and within
/// each group again. Ranks may wait for collectives in different orders, so a group of several goes
/// through all three as it starts one. Gradients and fragments do not come this way.
class NestedCommunicator final : public Communicator {
 public:
  NestedCommunicator(ReplicaGroup& group, const GroupLayout& layout, uint64_t channel)
      : Communicator({}),
        group_(group),
        own_(group.ranks()),
        layout_(layout),
        channel_(channel),
        leaders_(mesh_communicator(group, layout, channel)) {
    set_timeout(own_.timeout());
  }

  Membership membership() const override {
    return {layout_.first_rank(layout_.own) + own_.rank(), layout_.ranks(), own_.local_rank(),
            own_.local_size()};
  }
  Consensus* consensus() const override { return &group_; }
  void poll() override { own_.poll(); }

  void wait(Ticket ticket, Stream& stream) override {
    if (ticket != kFinished) leaders_->wait(ticket, stream);
  }

  /// The members are all ranks, or else one of each group.
  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    constexpr uint64_t kMostSubgroups = 4;
    const uint64_t channel = (channel_ * kMostSubgroups) + subgroups_++;
    if (members.empty()) return nullptr;
    if (std::ssize(members) < size()) return mesh_communicator(group_, layout_, channel);
    return std::make_unique<NestedCommunicator>(group_, layout_, channel);
  }

  int64_t bytes_sent() const override { return own_.bytes_sent() + group_.bytes_sent(); }
  Seconds time_waited() const override { return own_.time_waited() + group_.time_waited(); }
  [[noreturn]] void abort(int status) override {
    own_.abort(status);
    std::_Exit(status);
  }

 private:
  static constexpr Ticket kFinished{-1};

  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    if (size() == layout_.size() ||
        (transfer.collective == Collective::all_reduce && own_.size() == 1))
      return leaders_->start(transfer, stream);
    stream.synchronize();
    switch (transfer.collective) {
      case Collective::all_reduce: all_reduce(transfer); break;
      case Collective::broadcast: broadcast(transfer); break;
      case Collective::all_gather: all_gather(transfer); break;
      default:
        throw Error(std::string(name_of(transfer.collective)) +
                    " cannot span an elastic job's groups");
    }
    return kFinished;
  }

  static void run(Communicator& ranks, const Transfer& transfer) {
    Stream& stream = cpu_backend().stream();
    ranks.wait(ranks.start(transfer, stream), stream);
  }

  /// Runs the leaders' stage, and passes its result on within the group.
  void relay(const Transfer& transfer) {
    if (own_.rank() == 0) run(*leaders_, transfer);
    const auto bytes = static_cast<int64_t>(transfer.output_bytes(layout_.size()));
    run(own_, {Collective::broadcast, DType::uint8, bytes, transfer.output, transfer.output, 0,
               transfer.purpose});
  }

  void all_reduce(Transfer transfer) {
    run(own_, transfer);
    transfer.input = transfer.output;
    relay(transfer);
  }

  void broadcast(Transfer transfer) {
    int source = 0;
    while (transfer.root >= layout_.groups[source].ranks)
      transfer.root -= layout_.groups[source++].ranks;
    if (source == layout_.own) run(own_, transfer);
    transfer.input = transfer.output;
    transfer.root = source;
    relay(transfer);
  }

  /// The leaders' messages are padded to the largest group's.
  void all_gather(const Transfer& transfer) {
    const size_t each = transfer.input_bytes();
    const size_t padded = each * std::ranges::max(layout_.groups, {}, &GroupShare::ranks).ranks;
    std::vector<std::byte> of_group(padded);
    std::vector<std::byte> of_all(padded * layout_.size());
    Transfer within = transfer;
    within.output = of_group.data();
    if (each > 0) run(own_, within);
    relay({Collective::all_gather, DType::uint8, static_cast<int64_t>(padded), of_group.data(),
           of_all.data(), 0, transfer.purpose});
    std::byte* out = transfer.output;
    for (int group = 0; group < layout_.size(); ++group)
      out = std::copy_n(of_all.data() + (group * padded), each * layout_.groups[group].ranks, out);
  }

  ReplicaGroup& group_;
  Communicator& own_;
  const GroupLayout& layout_;
  uint64_t channel_;
  uint64_t subgroups_ = 0;
  std::unique_ptr<Communicator> leaders_;
};

std::unique_ptr<Communicator> for_devices(Communicator& hosts, Backend& backend) {
  if (!backend.is_host()) return staged_communicator(hosts, backend);
  // A group on CPUs must use the same channels as one on GPUs.
  return hosts.subgroup(consecutive_labels(hosts.size(), 1));
}

}  // namespace

ElasticWorld::ElasticWorld(ReplicaGroup& group, GroupLayout layout, Communicator& devices,
                           Backend& backend)
    : group_(group),
      layout_(std::move(layout)),
      hosts_(std::make_unique<NestedCommunicator>(group, layout_, 1)),
      devices_(for_devices(*hosts_, backend)),
      host_topology_(topology_of(*hosts_, group.ranks())),
      device_topology_(topology_of(*devices_, devices)) {}

Topology ElasticWorld::topology_of(Communicator& world, Communicator& own_group) const {
  std::vector<int> peers;
  for (int other = 0; group_.has_mesh() && other < layout_.size(); ++other)
    peers.push_back(layout_.first_rank(other) + own_group.rank());
  return {world, own_group, world.subgroup(peers), layout_.size(), group_.holds_shards()};
}

}  // namespace tutti

#include "dist/elastic/replica_group.h"

#include <unistd.h>

#include <algorithm>

#include "core/base/stopwatch.h"
#include "dist/collectives.h"
#include "dist/elastic/coordinator_link.h"
#include "dist/heartbeat.h"

namespace tutti {
namespace {

using Notice = proto::CoordinatorNotice;

/// The channel of votes and of the newcomers' state. Communicators have those above it.
constexpr uint64_t kGroupChannel = 0;
/// How long the first rank waits for the coordinator before it tells the others that it still does.
constexpr double kTurnSeconds = 0.5;

template <typename Message>
Message parsed(const std::string& bytes) {
  Message message;
  message.ParseFromString(bytes);
  return message;
}

GroupLayout layout_of(const proto::Roll& roll) {
  GroupLayout layout{.own = roll.own()};
  for (const proto::Roll::Group& group : roll.groups())
    layout.groups.push_back({group.ranks(), group.weight()});
  return layout;
}

void throw_if_dismissed(const Notice& notice) {
  if (!notice.has_dismissal()) return;
  const int status = notice.dismissal().status();
  throw Dismissal(notice.dismissal().message(),
                  status < 0 ? std::nullopt : std::optional(static_cast<ExitStatus>(status)));
}

/// Empty if none comes in a turn.
std::string next_notice(CoordinatorLink& link) {
  std::optional<Notice> notice = link.receive(kTurnSeconds);
  if (!notice && link.is_lost()) {
    notice.emplace().mutable_dismissal()->set_status(-1);
    notice->mutable_dismissal()->set_message(
        "the launcher has ended, cannot be reached, or has dropped this group");
  }
  return notice ? notice->SerializeAsString() : "";
}

}  // namespace

ReplicaGroup::ReplicaGroup(Communicator& ranks, const Contact& contact, const std::string& build,
                           Mesh::Factory& make_mesh, double patience)
    : ranks_(ranks),
      contact_(Contact::parse(broadcast(ranks, contact.text()))),
      make_mesh_(make_mesh) {
  proto::GroupRequest request;
  request.mutable_join()->set_build(build);
  for (const std::string& host : all_gather(ranks, ranks.host_name()))
    request.mutable_join()->add_hosts(host);
  for (const std::string& process : all_gather(ranks, std::to_string(getpid())))
    request.mutable_join()->add_processes(std::stoll(process));
  together(ranks, [&] {
    if (leads()) link_ = std::make_unique<CoordinatorLink>(contact_, request, patience);
  });
  const auto notice = parsed<Notice>(broadcast(ranks, leads() ? next_notice(*link_) : ""));
  throw_if_dismissed(notice);
  const Notice::Welcome& given = notice.welcome();
  welcome_ = {given.group(), given.config(), given.founds(),
              given.fence(), std::nullopt,   layout_of(given.expected())};
  if (given.slots_size() == ranks.size()) {
    welcome_.place = {.local_rank = given.slots(ranks.rank()),
                      .local_size = given.host_ranks(ranks.rank())};
  }
  timeout_seconds_ = given.timeout_seconds();
  patience_seconds_ = given.patience_seconds();
  if (leads()) link_->start(timeout_seconds_, patience_seconds_);
}

ReplicaGroup::~ReplicaGroup() = default;

void ReplicaGroup::hold_shards() {
  holds_shards_ = true;
  together(ranks_, [&] {
    if (leads()) return;
    proto::GroupRequest request;
    request.set_listen(welcome_.group);
    link_ = std::make_unique<CoordinatorLink>(contact_, request, timeout_seconds_);
    link_->start(timeout_seconds_, patience_seconds_);
  });
}

bool ReplicaGroup::is_called() const { return link_ && link_->is_called(); }

Roll ReplicaGroup::regroup(const Standing& standing, const std::function<bool()>& leaves) {
  proto::GroupRequest request;
  proto::GroupRequest::Ready& ready = *request.mutable_ready();
  ready.set_has_state(standing.has_state);
  ready.set_can_write(standing.can_write);
  ready.set_needs_writer(standing.needs_writer);
  ready.set_most_samples(standing.most_samples);
  ready.set_most_ranks(standing.most_ranks);
  ready.mutable_facts()->insert(standing.facts.begin(), standing.facts.end());

  Notice notice;
  for (bool is_first = true; !notice.has_roll(); is_first = false) {
    const bool wants_out = holds_on_any_rank(leaves());
    std::string bytes;
    if (leads()) {
      const bool is_news = is_first || wants_out != ready.leaves();
      ready.set_leaves(wants_out);
      if (is_news) link_->send(request);
      await_others([&] { bytes = next_notice(*link_); });
    }
    notice = parsed<Notice>(broadcast(ranks_, bytes));
    throw_if_dismissed(notice);
  }

  const proto::Roll& given = notice.roll();
  Roll roll{layout_of(given), {}, given.most_samples(), given.has_writer(), given.stops()};
  for (int group = 0; group < given.groups_size(); ++group) {
    if (given.groups(group).is_newcomer()) roll.newcomers.push_back(group);
  }
  layout_ = roll.layout;
  is_spoilt_ = has_failed_ = false;
  connect(given.membership());
  return roll;
}

// A failure here shows at the first commit.
void ReplicaGroup::connect(int64_t membership) {
  proto::Endpoints own;
  together(ranks_, [&] {
    if (!link_) return;
    mesh_.reset(
        make_mesh_(link_->own_address().c_str(), layout_.own, layout_.size(), timeout_seconds_));
    link_->watch(mesh_, membership);
    for (const std::string& endpoint : mesh_->endpoints()) own.add_endpoints(endpoint);
  });
  proto::GroupRequest request;
  for (const std::string& bytes : all_gather(ranks_, own.SerializeAsString()))
    request.mutable_endpoints()->MergeFrom(parsed<proto::Endpoints>(bytes));
  request.mutable_endpoints()->set_membership(membership);

  std::optional<Notice> answer;
  if (leads()) {
    link_->send(request);
    await_others([&] {
      while (!answer && !link_->is_broken(membership))
        answer = link_->receive(kTurnSeconds, membership);
    });
  }
  const auto notice = parsed<Notice>(broadcast(ranks_, answer ? answer->SerializeAsString() : ""));
  throw_if_dismissed(notice);
  if (!link_) return;
  is_spoilt_ = !notice.has_endpoints();
  // Only the first rank need have heard that the membership is broken.
  if (is_spoilt_) return mesh_->interrupt();
  const auto first =
      notice.endpoints().endpoints().begin() + (ptrdiff_t{ranks_.rank()} * layout_.size());
  await_others([&] { is_spoilt_ = !mesh_->connect({first, first + layout_.size()}); });
}

void ReplicaGroup::copy_to_newcomers(const Roll& roll, const Variables& variables) {
  const bool gives = roll.layout.own == roll.source() && has_mesh();
  if (roll.newcomers.empty() || !(gives || roll.is_newcomer())) return;
  const auto pass_on = [&](const Tensor& chunk) {
    std::vector<Mesh::Message> messages;
    for (const int peer : gives ? roll.newcomers : std::vector{roll.source()})
      messages.push_back({peer, chunk.data(), chunk.type().bytes()});
    await_others([&] {
      if (!(gives ? exchange(kGroupChannel, messages, {}) : exchange(kGroupChannel, {}, messages)))
        spoil();
    });
  };
  constexpr int64_t kChunkElements = 1 << 20;
  for (const Variable& variable : variables) {
    const TensorType& type = variable.type();
    for (int64_t first = 0; first < type.count(); first += kChunkElements) {
      const int64_t count = std::min(kChunkElements, type.count() - first);
      Tensor chunk = gives ? variable.lazy().cast(type.dtype).read(first, count)
                           : Tensor::empty({type.dtype, {count}});
      if (has_mesh()) pass_on(chunk);
      if (gives) continue;
      if (!holds_shards_) chunk = broadcast(ranks_, chunk).wait();
      LazyTensor(chunk).copy_to(variable.data(), first);
    }
  }
}

bool ReplicaGroup::commit() {
  if (has_failed_) return false;
  const bool is_complete = !(holds_shards_ ? holds_on_any_rank(is_spoilt_) : is_spoilt_);
  if (leads() && !is_complete) link_->abandon();
  has_failed_ = !as_led(leads() && vote());
  return !has_failed_;
}

bool ReplicaGroup::vote() {
  std::vector<std::byte> votes(layout_.size());
  std::vector<Mesh::Message> sends;
  std::vector<Mesh::Message> receives;
  for (int peer = 0; peer < layout_.size(); ++peer) {
    if (peer == layout_.own) continue;
    sends.push_back({peer, &votes[layout_.own], 1});
    receives.push_back({peer, &votes[peer], 1});
  }
  bool is_committed = false;
  await_others([&] {
    is_committed =
        link_->prepare() && (exchange(kGroupChannel, sends, receives) || link_->await_verdict());
  });
  return is_committed;
}

// A commit runs inside programs, so these two work on plain memory.
bool ReplicaGroup::as_led(bool answer) const {
  auto flag = static_cast<std::byte>(answer);
  Stream& stream = cpu_backend().stream();
  ranks_.wait(
      ranks_.start({Collective::broadcast, DType::uint8, 1, &flag, &flag, 0, "a commit"}, stream),
      stream);
  return static_cast<bool>(flag);
}

bool ReplicaGroup::holds_on_any_rank(bool condition) const {
  int32_t count = condition ? 1 : 0;
  auto* bytes = reinterpret_cast<std::byte*>(&count);
  Stream& stream = cpu_backend().stream();
  ranks_.wait(
      ranks_.start({Collective::all_reduce, DType::int32, 1, bytes, bytes, 0, "a commit"}, stream),
      stream);
  return count > 0;
}

bool ReplicaGroup::exchange(uint64_t channel, Mesh::Messages sends, Mesh::Messages receives) {
  for (const Mesh::Message& message : sends) bytes_sent_ += static_cast<int64_t>(message.bytes);
  return mesh_->exchange(channel, sends, receives);
}

void ReplicaGroup::await_others(const std::function<void()>& wait) {
  const Awaiting waiting(kOtherGroups);
  const Clock::time_point start = Clock::now();
  wait();
  waited_ += Clock::now() - start;
}

void ReplicaGroup::report_work(int64_t samples, double seconds) {
  if (leads()) link_->count_work(samples, seconds);
}

void ReplicaGroup::report_training(int64_t step, double lost_seconds) {
  if (!leads()) return;
  proto::GroupRequest request;
  request.mutable_training()->set_step(step);
  request.mutable_training()->set_lost_seconds(lost_seconds);
  link_->send(request);
}

void ReplicaGroup::report_ending(ExitStatus status, int64_t step, const std::string& message) {
  if (!leads()) return;
  proto::GroupRequest request;
  request.mutable_ending()->set_status(static_cast<int>(status));
  request.mutable_ending()->set_step(step);
  request.mutable_ending()->set_message(message);
  link_->send(request);
  while (!link_->is_lost()) link_->receive(kTurnSeconds);
}

}  // namespace tutti

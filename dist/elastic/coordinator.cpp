#include "dist/elastic/coordinator.h"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <list>
#include <map>
#include <utility>

#include "core/base/stopwatch.h"
#include "dist/elastic/roster.h"
#include "dist/interfaces.h"

namespace tutti {

class Coordinator::Body final : public MessageServer::Handler {
  using Line = MessageServer::Line;
  using Notice = proto::CoordinatorNotice;
  using Request = proto::GroupRequest;
  friend class Coordinator;

 public:
  Body(Plan plan, Observer& observer) : plan_(std::move(plan)), observer_(observer) {
    constexpr size_t kMostStrangers = 256;
    plan_.contact.port =
        server_.listen(plan_.contact.addresses.at(0), plan_.contact.port, kMostStrangers);
  }

 private:
  struct Reservation {
    std::string token;
    std::string fence;
  };
  /// From its roll until all its members are ready for the next, or gone.
  struct CurrentMembership {
    int64_t number = 0;
    GroupList members;
    bool has_trained = false;
    bool is_called = false;
    bool is_broken = false;
    bool has_lost_member = false;
    bool has_verdict = false;
    bool stops = false;
  };

  // Connections.

  void receive(Line line, std::string_view bytes) override {
    if (!callers_.contains(line)) return greet(line, Greeting::parse(bytes));
    Request request;
    if (!request.ParseFromString(std::string(bytes))) return;
    if (KnownGroup* group = group_of(line)) {
      if (line == group->lines.front()) take(*group, request);
    } else if (request.has_join()) {
      admit(line, request.join());
    } else if (request.content_case() == Request::kListen) {
      add_listener(line, request.listen());
    }
    advance();
  }

  void greet(Line line, const Greeting& greeting) {
    std::optional<int> seat;
    for (const auto& [number, reservation] : reservations_) {
      if (greeting.has_token(reservation.token)) seat = number;
    }
    if (!seat && !greeting.has_token(plan_.contact.token)) return server_.hang_up(line);
    server_.trust(line);
    if (greeting.rank != Greeting::kAsker) return void(callers_[line] = seat);
    const GroupList shown = now_.members.empty() ? where(&KnownGroup::has_state) : now_.members;
    server_.send(line, serialize(report_on(shown, server_.now())));
  }

  void admit(Line line, const Request::Join& join) {
    const std::optional<int> seat = callers_.at(line);
    const std::string address = server_.peer_address(line);
    if (ending_) return send_dismissal(line, ending_->status, "the job has ended");
    if (const std::string reason = objection(join, address, seat); !reason.empty()) {
      observer_.refused(address, reason);
      return send_dismissal(line, ExitStatus::bad_input, reason);
    }
    const int number = seat ? *seat : static_cast<int>(plan_.seats.size()) + guests_++;
    const bool founds = seat == 0 && !is_alive();
    KnownGroup& group =
        groups_.emplace_back(KnownGroup{.name = {number, join.hosts(0), join.hosts_size()},
                                        .has_seat = seat.has_value(),
                                        .address = address,
                                        .join = join,
                                        .lines = {line},
                                        .has_state = founds,
                                        .is_writer = founds,
                                        .heard_at = server_.now()});
    Notice notice;
    Notice::Welcome& welcome = *notice.mutable_welcome();
    welcome.set_group(number);
    welcome.set_config(plan_.config_text);
    welcome.set_founds(founds);
    welcome.set_timeout_seconds(plan_.silence_seconds);
    welcome.set_patience_seconds(std::max(plan_.hang_seconds, plan_.silence_seconds));
    *welcome.mutable_expected() =
        expected_roll(group, all_groups(), now_.number == 0 ? plan_.seats : std::vector<Seat>());
    if (seat) {
      const Seat& own = plan_.seats[*seat];
      welcome.set_fence(reservations_.at(*seat).fence);
      welcome.mutable_slots()->Add(own.slots.begin(), own.slots.end());
      welcome.mutable_host_ranks()->Add(own.host_ranks.begin(), own.host_ranks.end());
    }
    server_.send(line, notice.SerializeAsString());
  }

  std::string objection(const Request::Join& join, const std::string& address,
                        std::optional<int> seat) const {
    if (!seat && !plan_.admits_public && !is_private_address(address)) {
      return fmt::format(
          "{} is not a private address, and the groups' traffic is not encrypted; join through a "
          "tunnel, or start the job with launch.allow_public",
          address);
    }
    if (join.build() != plan_.build)
      return fmt::format("the job runs the build {}, and this is {}", plan_.build, join.build());
    if (join.hosts().empty() || join.hosts_size() != join.processes_size())
      return "the group has named no ranks";
    return seat && !reservations_.contains(*seat) ? "the group has been replaced" : "";
  }

  void add_listener(Line line, int number) {
    KnownGroup* group = numbered(number);
    if (group == nullptr) return hang_up(line);
    group->lines.push_back(line);
    server_.send(line, "");
  }

  void take(KnownGroup& group, const Request& request) {
    group.heard_at = server_.now();
    switch (request.content_case()) {
      case Request::kBeat:
        if (request.beat().moves() != group.beat.moves()) group.moved_at = server_.now();
        group.beat = request.beat();
        if (is_member(group)) step_ = std::max(step_, group.beat.step());
        return;
      case Request::kReady: return take_ready(group, request.ready());
      case Request::kEndpoints: return take_endpoints(group, request.endpoints());
      case Request::kPrepared:
        if (!is_member(group) || request.prepared().membership() != now_.number) return;
        group.prepared = request.prepared().commits();
        return break_membership();
      case Request::kTraining: return take_training(group, request.training());
      case Request::kEnding: return take_ending(group, request.ending());
      default: return;
    }
  }

  void take_ready(KnownGroup& group, const Request::Ready& ready) {
    // A second one, of a group that now wants to leave, may have crossed its roll.
    if (is_member(group) && !group.endpoints) return;
    group.standing = ready;
    group.is_ready = true;
    group.has_state = ready.has_state();
    if (ready.facts().empty()) return;
    group.unchecked_facts.emplace(ready.facts().begin(), ready.facts().end());
    if (group.has_state) facts_ = group.unchecked_facts;
  }

  void take_endpoints(KnownGroup& group, const proto::Endpoints& endpoints) {
    if (!is_member(group) || endpoints.membership() != now_.number) return;
    group.endpoints = endpoints;
    const auto is_complete = [&](const KnownGroup* member) {
      return member->endpoints && member->endpoints->endpoints_size() == endpoints.endpoints_size();
    };
    if (now_.is_broken || !std::ranges::all_of(now_.members, is_complete)) return;
    const auto size = static_cast<int>(now_.members.size());
    for (int own = 0; own < size; ++own) {
      Notice notice;
      for (int first = 0; first + size <= endpoints.endpoints_size(); first += size) {
        for (const KnownGroup* peer : now_.members)
          notice.mutable_endpoints()->add_endpoints(peer->endpoints.value().endpoints(first + own));
      }
      server_.send(now_.members[own]->lines.front(), notice.SerializeAsString());
    }
  }

  void take_training(const KnownGroup& group, const Request::Training& training) {
    if (!is_member(group)) return;
    now_.has_trained = true;
    step_ = training.step();
    for (KnownGroup* member : now_.members) {
      if (!std::exchange(member->is_announced, true)) observer_.joined(member->name, step_);
    }
    observer_.resumed(step_, training.lost_seconds());
  }

  // The other members are about to say the same, and may still be in their last commit. So the
  // membership stays, and breaks by itself if one of them misses a vote.
  void take_ending(KnownGroup& group, const Request::Ending& ending) {
    const bool speaks_for_job = group.has_state;
    const JobEnding given{static_cast<ExitStatus>(ending.status()), ending.step(),
                          ending.message()};
    if (speaks_for_job && !ending_) ending_ = given;
    dismiss(group, given.status, "");
  }

  void lose(Line line) override {
    callers_.erase(line);
    if (KnownGroup* group = group_of(line)) drop(*group, "it has died");
    advance();
  }

  void tick() override {
    const double now = server_.now();
    for (KnownGroup* group :
         where([&](const KnownGroup& own) { return now - own.heard_at > plan_.silence_seconds; })) {
      drop(*group, fmt::format("it has been silent for {:g} s, so it is frozen or cut off",
                               plan_.silence_seconds));
    }
    for (KnownGroup* group : stuck_members(now_.members, plan_.hang_seconds, now))
      drop(*group, "it has been stuck for sync.timeout");
    for (const KnownGroup& group : groups_) tell(group, {});
    if (plan_.balances && now_.has_trained && !now_.is_called && !now_.members.empty() &&
        rebalance(now_.members)) {
      observer_.rebalanced(describe_shares(now_.members));
      call_members();
    }
    advance();
  }

  // Leaving.

  void drop(KnownGroup& group, const std::string& reason) {
    if (group.is_announced && !ending_) observer_.left(group.name, step_, reason);
    for (const Line line : group.lines) hang_up(line);
    forget(group, true);
  }

  void dismiss(KnownGroup& group, ExitStatus status, const std::string& message) {
    const Line line = group.lines.front();
    forget(group, false);
    send_dismissal(line, status, message);
  }

  void refuse(KnownGroup& group, const std::string& reason) {
    if (group.is_announced) observer_.left(group.name, step_, reason);
    observer_.refused(group.address, reason);
    dismiss(group, ExitStatus::bad_input, reason);
  }

  void forget(KnownGroup& group, bool is_dropped) {
    if (group.has_seat) {
      reservations_.erase(group.name.number);
      observer_.vacated(group.name.number, is_dropped);
    }
    const bool was_member = std::erase(now_.members, &group) > 0;
    groups_.remove_if([&](const KnownGroup& other) { return &other == &group; });
    if (!was_member || (ending_ && !is_dropped)) return;
    now_.has_lost_member = true;
    break_membership();
  }

  // Memberships.

  void call_members() {
    now_.is_called = true;
    Notice notice;
    notice.set_call(now_.number);
    for (const KnownGroup* member : now_.members) tell(*member, notice);
  }

  void break_membership() {
    if (std::exchange(now_.is_broken, true)) return;
    Notice notice;
    notice.set_broken(now_.number);
    for (const KnownGroup* member : now_.members) tell(*member, notice);
  }

  void give_verdict() {
    Notice notice;
    Request::Prepared& verdict = *notice.mutable_verdict();
    verdict.set_membership(now_.number);
    verdict.set_commits(INT64_MAX);
    for (const KnownGroup* member : now_.members) {
      if (!member->prepared) return;
      verdict.set_commits(std::min(verdict.commits(), *member->prepared));
    }
    now_.has_verdict = true;
    for (const KnownGroup* member : now_.members) tell(*member, notice);
  }

  /// Does what the latest event has made possible.
  void advance() {
    if (now_.is_broken && !now_.has_verdict) give_verdict();
    check_candidates();
    const auto is_ready = [](const KnownGroup* group) { return group->is_ready; };
    if (std::ranges::all_of(now_.members, is_ready)) {
      close_membership();
      return form_membership();
    }
    const bool has_news = is_stopping_ || !where(&KnownGroup::is_ready).empty();
    if (has_news && !now_.is_called && !now_.stops && !ending_) call_members();
  }

  void check_candidates() {
    for (KnownGroup* group : where([](const KnownGroup& own) { return own.unchecked_facts; })) {
      if (!facts_) return;
      const std::string lines =
          differences(*facts_, "in the job", std::exchange(group->unchecked_facts, {}).value(),
                      "in this group");
      int64_t ranks = 0;
      for (const KnownGroup& other : groups_) {
        if ((other.is_ready || other.has_state) && !other.unchecked_facts)
          ranks += other.name.ranks;
      }
      if (!lines.empty()) {
        refuse(*group, "every group needs the same config and data, but these differ:" + lines);
      } else if (ranks > group->standing.most_ranks()) {
        refuse(*group, fmt::format("a batch has too few samples for {} ranks", ranks));
      }
    }
  }

  // If a membership broke although every member lives, some cannot reach each other. A connection
  // may fail once by accident, but not a second time before it has carried a step.
  void close_membership() {
    const GroupList members = std::exchange(now_.members, {});
    if (members.size() < 2 || !now_.is_broken || now_.has_lost_member || now_.has_trained) return;
    const auto newcomer = std::ranges::find_if_not(members, &KnownGroup::has_state);
    KnownGroup& last = newcomer != members.end() ? **newcomer : *members.back();
    refuse(last, fmt::format("the other groups cannot connect to {}, or it to them", last.address));
  }

  void form_membership() {
    if (ending_) {
      for (KnownGroup* group : where(&KnownGroup::is_ready))
        dismiss(*group, ending_->status, "the job has ended");
      return;
    }
    const Succession next = succession_of(all_groups(), is_stopping_, plan_.min_ranks);
    needs_writer_ = next.needs_writer;
    if (!patient_since_ && (!next.members.empty() || next.stops)) patient_since_ = Clock::now();
    const bool is_patient = patient_since_ && seconds_since(*patient_since_) < plan_.start_seconds;
    if (next.members.empty() && (next.stops ? !is_patient : is_stopping_))
      return void(ending_ = {ExitStatus::stopped, step_});
    for (KnownGroup* group : next.leavers) {
      if (group->is_announced) observer_.left(group->name, step_, "it was told to stop");
      dismiss(*group, ExitStatus::stopped, "this group has left the job");
    }
    // Only a group that starts afresh can read the checkpoint.
    if (KnownGroup* first = numbered(0); first != nullptr && !is_alive())
      drop(*first, "the job starts again");

    std::string awaited;
    if (next.missing_ranks > 0)
      awaited = fmt::format("{} more rank{}, for launch.min_ranks", next.missing_ranks,
                            next.missing_ranks == 1 ? "" : "s");
    if (next.needs_writer) awaited = "a group that has the run folder";
    const bool is_starting = now_.number == 0 && has_empty_seat();
    if (!awaited.empty() && !is_starting && std::exchange(awaited_, awaited) != awaited)
      observer_.waits(step_, awaited);
    if (!next.members.empty() && (next.stops || !is_starting || !is_patient))
      announce(next.members, next.stops);
  }

  bool has_empty_seat() const {
    return std::ranges::any_of(reservations_, [this](const auto& reservation) {
      const KnownGroup* group = numbered(reservation.first);
      return group == nullptr || !group->is_ready;
    });
  }

  void announce(const GroupList& groups, bool stops) {
    now_ = {.number = now_.number + 1, .members = in_rank_order(groups), .stops = stops};
    needs_writer_ = false;
    awaited_.clear();
    patient_since_.reset();
    Notice notice;
    proto::Roll& roll = *notice.mutable_roll() = roll_of(now_.members);
    roll.set_membership(now_.number);
    roll.set_stops(stops);
    now_.members.front()->is_writer = roll.has_writer();
    for (KnownGroup* member : now_.members) {
      member->is_ready = false;
      member->has_state = true;
      member->endpoints.reset();
      member->prepared.reset();
      member->beat.clear_samples();
      member->last_weighed.Clear();
      member->moved_at = server_.now();
      server_.send(member->lines.front(), notice.SerializeAsString());
      roll.set_own(roll.own() + 1);
    }
  }

  // Lookups.

  /// In the order of their coming.
  template <typename Predicate>
  GroupList where(const Predicate& predicate) const {
    GroupList found;
    for (KnownGroup& group : groups_) {
      if (std::invoke(predicate, group)) found.push_back(&group);
    }
    return found;
  }

  GroupList all_groups() const {
    return where([](const KnownGroup&) { return true; });
  }

  KnownGroup* group_of(Line line) const {
    const GroupList found =
        where([line](const KnownGroup& own) { return std::ranges::count(own.lines, line) > 0; });
    return found.empty() ? nullptr : found.front();
  }

  KnownGroup* numbered(int number) const {
    const GroupList found =
        where([number](const KnownGroup& own) { return own.name.number == number; });
    return found.empty() ? nullptr : found.front();
  }

  bool is_member(const KnownGroup& group) const {
    return std::ranges::count(now_.members, &group) > 0;
  }
  bool is_alive() const { return std::ranges::any_of(groups_, &KnownGroup::has_state); }

  void tell(const KnownGroup& group, const Notice& notice) {
    for (const Line line : group.lines) server_.send(line, notice.SerializeAsString());
  }

  void send_dismissal(Line line, ExitStatus status, const std::string& message) {
    Notice notice;
    notice.mutable_dismissal()->set_status(static_cast<int>(status));
    notice.mutable_dismissal()->set_message(message);
    server_.send(line, notice.SerializeAsString());
  }

  void hang_up(Line line) {
    callers_.erase(line);
    server_.hang_up(line);
  }

  Plan plan_;
  Observer& observer_;
  MessageServer server_{*this};
  std::map<int, Reservation> reservations_;
  std::map<Line, std::optional<int>> callers_;  ///< With the seats whose tokens they have shown.
  mutable std::list<KnownGroup> groups_;
  int guests_ = 0;
  std::optional<Facts> facts_;
  CurrentMembership now_;
  bool needs_writer_ = false;
  std::string awaited_;
  std::optional<Clock::time_point> patient_since_;  ///< Of a wait that `start_seconds` limits.
  int64_t step_ = 0;
  bool is_stopping_ = false;
  std::optional<JobEnding> ending_;
};

Coordinator::Coordinator(Plan plan, Observer& observer)
    : body_(std::make_unique<Body>(std::move(plan), observer)) {}
Coordinator::~Coordinator() = default;

const Contact& Coordinator::contact() const { return body_->plan_.contact; }

void Coordinator::serve() {
  constexpr double kUntilNextTick = 1e-3;
  body_->server_.serve_until([] { return false; }, kUntilNextTick);
}

std::string Coordinator::reserve(int seat, const std::string& fence) {
  return (body_->reservations_[seat] = {new_token(), fence}).token;
}

void Coordinator::release(int seat) {
  body_->reservations_.erase(seat);
  if (KnownGroup* group = body_->numbered(seat)) body_->drop(*group, "it has died");
}

void Coordinator::stop() { body_->is_stopping_ = true; }

const std::optional<JobEnding>& Coordinator::ending() const { return body_->ending_; }
bool Coordinator::is_alive() const { return body_->is_alive(); }
bool Coordinator::needs_first_seat() const { return !is_alive() || body_->needs_writer_; }

std::optional<int> Coordinator::leading_seat() const {
  const GroupList seated =
      body_->where([](const KnownGroup& own) { return own.has_seat && own.has_state; });
  if (seated.empty()) return std::nullopt;
  return in_rank_order(seated).front()->name.number;
}

}  // namespace tutti

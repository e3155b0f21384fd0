#include "coll/offload/ucc_team.hpp"

#include <mutex>

#include "base/assert.hpp"
#include "base/counter.hpp"
#include "base/error.hpp"
#include "coll/offload/min_max.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll::offload {
namespace {

using namespace std::chrono_literals;
using runtime::Until;

constexpr int most_teams = 4;  // Each has a UCX worker, and one of the switch's few groups.
constexpr std::size_t most_shapes = 1024;
constexpr auto longest_creation = 60s;

Counter teams_made{Category::coll, "ucc_teams", "UCC teams that this rank has made."};
Counter operations{Category::coll, "ucc_operations",
                   "Collectives that UCC carried out for this rank's node."};
Counter declined{Category::coll, "ucc_declined",
                 "Collectives that UCC declined on some rank, and Verbena carried out."};

constinit std::atomic<int> teams_reserved{0};
constinit std::mutex teams_mutex;
// By the context id of the communicator that made them, which is an order that all ranks share.
auto& teams = *new std::map<comm::ContextId, UccTeam*>;

MinMax min_max_now(const Team& team, std::int64_t mine) {
  MinMax range{};
  pt2pt::run_task(*team.call->channel, min_max(team, mine, range));
  return range;
}

}  // namespace

UccTeam::UccTeam(const ucc::Library& library, const Team& leaders)
    : ucc_(library),
      call_(*leaders.call),
      group_(call_.group),
      members_(leaders.members, leaders.members + leaders.size),
      leaders_{.call = &call_, .rank = leaders.rank, .size = leaders.size, .members = members_.data()} {
  call_.nodes = nullptr;
  call_.segment = nullptr;
}

UccTeam* UccTeam::claim_idle(const Team& leaders) {
  const std::lock_guard lock(teams_mutex);
  for (const auto& [id, team] : teams) {
    bool fits = team->leaders_.size == leaders.size;
    for (int i = 0; fits && i < leaders.size; ++i)
      fits = (*team->group_)[team->members_[i]] == (*leaders.call->group)[leaders.in_group(i)];
    if (fits && !team->in_use_.exchange(true)) return team;
  }
  return nullptr;
}

UccTeam* UccTeam::acquire(const Team& leaders, bool switch_only) {
  UccTeam* idle = claim_idle(leaders);
  const MinMax ids =
      min_max_now(leaders, idle != nullptr ? static_cast<std::int64_t>(idle->call_.context) : -1);
  if (idle != nullptr && ids.all_equal()) return idle;
  if (idle != nullptr) idle->release();

  const ucc::Library& library = ucc::Library::get(switch_only);
  std::string problem = library.problem;
  if (problem.empty() && threaded() && !library.threads) problem = "it was started before threads were";
  if (++teams_reserved > most_teams && problem.empty())
    problem = fmt::format("{} communicators have had teams already", most_teams);
  if (min_max_now(leaders, problem.empty() ? 1 : 0).least == 0) {
    --teams_reserved;
  } else if (auto* team = new UccTeam(library, leaders); team->create()) {
    teams_made.add();
    const std::lock_guard lock(teams_mutex);
    return teams[team->call_.context] = team;
  } else {
    // What is half made cannot be destroyed without the peers, so it stays and counts towards the limit.
    problem = "it could not make a team; check the UCC_ and UCX_ variables";
  }
  static constinit std::atomic<bool> explained{false};
  if (!switch_only && !problem.empty() && !explained.exchange(true))
    warn("collectives go without UCC: {}", problem);
  return nullptr;
}

// UCC can fail on one rank while the others are in an allgather for it. So every allgather, and the end of
// every stage, opens with a comparison of what each rank is about to do. Once they differ, all fail at once.
Task UccTeam::agree_on_step(std::int64_t step) {
  if (!in_step_) co_return;
  MinMax range{};
  co_await min_max(leaders_, step, range);
  in_step_ = range.all_equal();
}

bool UccTeam::all_succeeded(bool succeeded) {
  pt2pt::run_task(*call_.channel, agree_on_step(succeeded ? -1 : -2));
  return succeeded && in_step_;
}

Task UccTeam::allgather(void* mine, void* all, std::size_t size) {
  co_await agree_on_step(static_cast<std::int64_t>(size));
  if (!in_step_) throw_mpi_error(MPI_ERR_OTHER, "UCC has failed on another rank");
  const Parts parts{Buffer::raw(all, size * members_.size()), size};
  co_await coll::allgather(leaders_, Buffer::raw(mine, size), parts);
}

ucc::OutOfBand UccTeam::out_of_band() {
  const auto start = [](void* mine, void* all, std::size_t size, void* owner, void** request) {
    auto& self = *static_cast<UccTeam*>(owner);
    *request = &pt2pt::start_task(*self.call_.channel, nullptr, self.allgather(mine, all, size));
    return ucc::ok;
  };
  // UCC spins on this, so it is also what keeps the rest of MPI moving.
  const auto test = [](void* started) {
    auto& request = *static_cast<pt2pt::Request*>(started);
    if (!runtime::test(*request.channel, [&] { return request.done(); })) return ucc::in_progress;
    return request.status.error == MPI_SUCCESS ? ucc::ok : ucc::failed;
  };
  const auto free = [](void* started) {
    static_cast<pt2pt::Request*>(started)->retire();
    return ucc::ok;
  };
  return {start,
          test,
          free,
          this,
          static_cast<std::uint32_t>(leaders_.size),
          static_cast<std::uint32_t>(leaders_.rank)};
}

bool UccTeam::create() {
  const ucc::ContextParameters context{.out_of_band = out_of_band()};
  if (!all_succeeded(ucc_.context_create(ucc_.handle, &context, ucc_.context_config, &context_) == ucc::ok))
    return false;
  alive_ = true;
  const ucc::TeamParameters team{.rank = context.out_of_band.rank, .out_of_band = out_of_band()};
  ucc::Status status = ucc_.team_create_post(&context_, 1, &team, &team_);
  // This stage runs over UCC's own transport, where a peer's failure shows only as silence.
  const auto deadline = std::chrono::steady_clock::now() + longest_creation;
  if (status == ucc::ok) {
    runtime::wait_until(*call_.channel, [&] {
      ucc_.context_progress(context_);
      status = ucc_.team_create_test(team_);
      return status != ucc::in_progress || std::chrono::steady_clock::now() > deadline;
    });
  }
  {
    const Guard guard = call_.channel->guard();
    keep_progressing().start();
  }
  if (all_succeeded(status == ucc::ok)) return true;
  stop_progress();
  return false;
}

// A peer may still need an answer from UCC here after this rank's own operation has ended.
Task UccTeam::keep_progressing() {
  co_await Until(*call_.channel, [this] {
    const Guard guard(lock_);
    if (alive_) ucc_.context_progress(context_);
    return !alive_;
  });
}

void UccTeam::stop_progress() {
  const Guard guard(lock_);
  alive_ = false;
}

void UccTeam::destroy() {
  // UCC waits for its peers without polling for MPI, so they must all be here first.
  all_succeeded(true);
  stop_progress();
  while (ucc_.team_destroy(team_) == ucc::in_progress) ucc_.context_progress(context_);
  ucc_.context_destroy(context_);
}

void UccTeam::destroy_all() {
  const std::lock_guard lock(teams_mutex);
  for (const auto& [id, team] : teams) team->destroy();
}

Task UccTeam::run(Team leaders, std::uint64_t turn, ucc::Arguments arguments, bool& done) {
  runtime::Channel& channel = *leaders.call->channel;
  const auto locked = [this](auto* function, auto... values) {
    const Guard guard(lock_);
    return function(values...);
  };
  co_await Until(channel, [&] { return turn_ == turn; });
  // UCC chooses by an operation's shape alone, so the members compare its answers once for each.
  const Shape shape{arguments.collective, arguments.op, arguments.source.type, arguments.source.count};
  const auto known = accepted_.find(shape);
  const bool is_new = known == accepted_.end();
  bool accepted = usable_ && (is_new || known->second);
  ucc::Request* request = nullptr;
  ucc::Status status = accepted ? locked(ucc_.collective_init, &arguments, &request, team_) : ucc::failed;
  if (accepted && is_new) {
    MinMax range{};
    co_await min_max(leaders, status == ucc::ok ? static_cast<std::int64_t>(arguments.source.count) : -1,
                     range);
    usable_ = range.all_equal();
    if (accepted_.size() == most_shapes) accepted_.clear();
    accepted = accepted_[shape] = usable_ && status == ucc::ok;
    if (!accepted && status == ucc::ok) locked(ucc_.collective_finalize, request);
  }
  if (accepted && status == ucc::ok) status = locked(ucc_.collective_post, request);
  VB_ASSERT(turn_ == turn);
  ++turn_;
  (accepted ? operations : declined).add_on(channel.index);
  if (!accepted) co_return;
  if (status >= 0) {
    co_await Until(channel, [&] {
      const Guard guard(lock_);
      ucc_.context_progress(context_);
      return (status = request->status) <= ucc::ok;
    });
  }
  // The other members are inside the operation, and nothing can call them back.
  if (status < 0)
    abort_job("UCC failed in a collective: {}; set VERBENA_UCC=off", ucc_.status_string(status));
  locked(ucc_.collective_finalize, request);
  done = true;
}

}  // namespace vb::coll::offload

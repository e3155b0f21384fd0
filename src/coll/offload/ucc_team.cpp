#include "coll/offload/ucc_team.hpp"

#include <memory>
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
constexpr auto longest_creation = 60s, longest_agreement = 60s;
// The SHARP component prints an error and leaks a registration for each post that it declines.
constexpr int most_declined_posts = 8;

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

// Ends the job unless its owner drops `waiting` in time.
Task limit_wait(runtime::Channel& channel, std::weak_ptr<void> waiting) {
  const auto deadline = std::chrono::steady_clock::now() + longest_agreement;
  co_await Until(channel, [&] { return waiting.expired() || std::chrono::steady_clock::now() > deadline; });
  if (waiting.expired()) co_return;
  abort_job(
      "UCC has declined a collective that it accepted earlier, and not every node has reported the same "
      "within {} s; set VERBENA_UCC=off",
      longest_agreement.count());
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
  enum : std::int64_t { unfit, one_thread, threads };
  const std::int64_t mine = library.threads ? threads : one_thread;
  const std::int64_t level = min_max_now(leaders, problem.empty() ? mine : unfit).least;
  if (level == unfit) {
    --teams_reserved;
  } else if (auto* team = new UccTeam(library, leaders); team->create()) {
    teams_made.add();
    team->has_threads_ = level == threads;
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
    const Guard held = guard();
    if (alive_) ucc_.context_progress(context_);
    return !alive_;
  });
}

void UccTeam::stop_progress() {
  const Guard held = guard();
  alive_ = false;
}

void UccTeam::destroy() {
  // UCC waits for its peers without polling for MPI, so they must all be here first.
  all_succeeded(true);
  stop_progress();
  if (abandoned_) return;  // UCC cannot cancel an operation, nor destroy a team that has one.
  while (ucc_.team_destroy(team_) == ucc::in_progress) ucc_.context_progress(context_);
  ucc_.context_destroy(context_);
}

void UccTeam::destroy_all() {
  const std::lock_guard lock(teams_mutex);
  for (const auto& [id, team] : teams) team->destroy();
}

void UccTeam::abort_for(ucc::Status status) const {
  abort_job("UCC failed in a collective: {}; set VERBENA_UCC=off", ucc_.status_string(status));
}

// UCC can decline at the init, and its SHARP component also at the post, so the members compare its answers
// to both. A member that has posted cannot take that back, so UCC gets a copy of the data.
Task UccTeam::post_first(Team leaders, Attempt& attempt, std::size_t size) {
  ucc::Arguments arguments = attempt.arguments;
  attempt.copy.reset(new (std::nothrow) std::byte[size]);
  ucc::Status status = ucc::failed;
  if (attempt.copy) {
    copy_bytes(attempt.copy.get(), arguments.source.address, size);
    arguments.source.address = arguments.destination.address = attempt.copy.get();
    status = locked(ucc_.collective_init, &arguments, &attempt.request, team_);
  }
  MinMax range{};
  co_await min_max(leaders, status == ucc::ok ? static_cast<std::int64_t>(arguments.source.count) : -1,
                   range);
  usable_ = range.all_equal();
  if (usable_ && status == ucc::ok) {
    co_await agree_on_post(leaders, attempt, locked(ucc_.collective_post, attempt.request));
  } else {
    if (status == ucc::ok) locked(ucc_.collective_finalize, attempt.request);
    attempt.request = nullptr;
  }
}

// Members whose post succeeds do not compare, which would cost more than the operation. So a refusal can be
// survived only if all get it, and nothing but silence shows that some did not.
Task UccTeam::post_again(Team leaders, Attempt& attempt) {
  ucc::Status status = locked(ucc_.collective_init, &attempt.arguments, &attempt.request, team_);
  if (status != ucc::ok) abort_for(status);
  status = locked(ucc_.collective_post, attempt.request);
  if (status >= 0) co_return;
  if (status != ucc::not_supported) abort_for(status);
  const auto waiting = std::make_shared<bool>();
  limit_wait(*leaders.call->channel, waiting).start();
  co_await agree_on_post(leaders, attempt, status);
}

Task UccTeam::agree_on_post(Team leaders, Attempt& attempt, ucc::Status status) {
  MinMax posted{};
  co_await min_max(leaders, status >= 0 ? 1 : 0, posted);
  if (posted.least == 1) co_return;
  ++declined_posts_[attempt.arguments.collective];
  abandoned_ = !posted.all_equal();
  usable_ = !abandoned_;
  if (status < 0) {
    locked(ucc_.collective_finalize, attempt.request);
  } else {
    abandoned_copy_ = std::move(attempt.copy);
  }
  attempt.request = nullptr;
}

Task UccTeam::run(Team leaders, std::uint64_t turn, ucc::Arguments arguments, std::size_t size, bool& done) {
  runtime::Channel& channel = *leaders.call->channel;
  co_await Until(channel, [&] { return turn_.load(std::memory_order_acquire) == turn; });
  // UCC chooses by an operation's shape, so its answer to the first of each shape stands for the later ones.
  const Shape shape{arguments.collective, arguments.op, arguments.source.type, arguments.source.count};
  const auto known = accepted_.find(shape);
  Attempt attempt{arguments};
  if (usable_ && known != accepted_.end() && known->second) {
    co_await post_again(leaders, attempt);
    known->second = attempt.request != nullptr;
  } else if (usable_ && known == accepted_.end() &&
             declined_posts_[arguments.collective] < most_declined_posts) {
    co_await post_first(leaders, attempt, size);
    if (accepted_.size() == most_shapes) accepted_.clear();
    accepted_[shape] = attempt.request != nullptr;
  }
  VB_ASSERT(turn_ == turn);
  turn_.store(turn + 1, std::memory_order_release);
  (attempt.request != nullptr ? operations : declined).add_on(channel.index);
  if (attempt.request == nullptr) co_return;
  ucc::Status status = ucc::in_progress;
  co_await Until(channel, [&] {
    const Guard held = guard();
    ucc_.context_progress(context_);
    return (status = attempt.request->status) <= ucc::ok;
  });
  // The other members are inside the operation, and nothing can call them back.
  if (status < 0) abort_for(status);
  locked(ucc_.collective_finalize, attempt.request);
  // The buffer of a broadcast's root may be read-only.
  const bool is_root = arguments.collective == ucc::Collective::bcast &&
                       arguments.root == static_cast<std::uint64_t>(leaders.rank);
  if (attempt.copy && !is_root) copy_bytes(arguments.source.address, attempt.copy.get(), size);
  done = true;
}

}  // namespace vb::coll::offload

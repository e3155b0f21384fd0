#include "coll/offload/offload.hpp"

#include <bit>
#include <optional>

#include "base/setting.hpp"
#include "coll/offload/multicast.hpp"
#include "coll/offload/ucc_team.hpp"
#include "coll/offload/vote.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll::offload {
namespace {

enum UccUse : std::size_t { automatic, always, never };
ChoiceSetting use_ucc{Category::coll,
                      "ucc",
                      {"auto", "on", "off"},
                      "Whether barriers, broadcasts and allreduces between nodes go to UCC. With auto, only "
                      "those that a SHARP switch carries out."};

// Multicast takes two hops and a tree log2(nodes); the margin is for the slower datagram path.
constexpr int multicast_least_nodes = 16;
constexpr int ucc_least_nodes = 4;
// Setting up takes milliseconds for a group and far longer for UCC, which a short-lived communicator would
// never win back.
constexpr std::int64_t multicast_after = 256, ucc_after = 1024;
constexpr std::size_t ucc_longest = 1 << 30;

std::optional<ucc::Operator> ucc_operator(Operation operation) {
  // clang-format off
  switch (operation) {
    case Operation::sum:  return ucc::Operator::sum;
    case Operation::prod: return ucc::Operator::prod;
    case Operation::min:  return ucc::Operator::min;
    case Operation::max:  return ucc::Operator::max;
    case Operation::band: return ucc::Operator::band;
    case Operation::bor:  return ucc::Operator::bor;
    case Operation::bxor: return ucc::Operator::bxor;
    default:              return {};
  }
  // clang-format on
}

std::optional<std::uint64_t> ucc_type(const dtype::Datatype& type) {
  using dtype::Element;
  const auto size = static_cast<std::uint64_t>(type.size);
  if (size > 8) return {};
  const std::uint64_t wider = ucc::type_step * static_cast<std::uint64_t>(std::countr_zero(size));
  if (type.element == Element::signed_integer || type.element == Element::fortran_integer)
    return ucc::int8 + wider;
  if (type.element == Element::unsigned_integer || type.element == Element::byte) return ucc::uint8 + wider;
  if (type.element == Element::real && size >= 4) return size == 4 ? ucc::float32 : ucc::float64;
  return {};
}

// `across(leaders, root)` is the step between nodes.
Task bcast_by_leaders(Team team, Buffer data, int root, auto across) {
  const Team node = team.node();
  const auto [home, place] = team.nodes->seats[root];
  const bool leader_lacks_it = place != 0 && team.nodes->seats[team.rank].node == home;
  if (leader_lacks_it) co_await bcast(node, data, place);
  if (node.rank == 0) co_await across(team.leaders(), home);
  if (!leader_lacks_it) co_await bcast(node, data, 0);
}

Task bcast_by_ucc(UccTeam& ucc, std::uint64_t turn, Team leaders, Buffer data, int root) {
  const Scratch packed(data.contiguous() ? 0 : data.size);
  if (packed.size != 0 && leaders.rank == root) data.pack(0, packed.size, packed.data);
  const ucc::Arguments arguments{
      .collective = ucc::Collective::bcast,
      .source = {packed.size != 0 ? packed.data : data.base, data.size, ucc::uint8},
      .root = static_cast<std::uint64_t>(root)};
  bool done = false;
  co_await ucc.run(leaders, turn, arguments, done);
  if (!done) co_await bcast(leaders, data, root);
  if (done && packed.size != 0 && leaders.rank != root) data.unpack(0, packed.size, packed.data);
}

}  // namespace

// A session can outlast MPI_Finalize, where teams end.
Offload::Offload(bool from_session) : ucc_tried_(from_session) {}

Offload::~Offload() {
  if (ucc_ != nullptr) ucc_->release();
}

void finish() { UccTeam::destroy_all(); }

bool Offload::multicast_ready(Call& call, std::size_t size) {
  const std::string_view choice = forced_bcast();
  const bool forced = choice == "multicast";
  if (size > MulticastGroup::longest_message ||
      !(forced || (choice.empty() && call.nodes->count() >= multicast_least_nodes)))
    return false;
  ++broadcasts_;
  if (!group_ && broadcasts_ > std::max(next_join_, forced ? 0 : multicast_after)) {
    pt2pt::run_task(*call.channel, MulticastGroup::set_up(by_nodes(call), forced, group_));
    next_join_ =
        16 * std::max(broadcasts_, multicast_after);  // Others may have given their groups up by then.
  }
  if (group_ && group_->count_broadcast()) {
    pt2pt::run_task(*call.channel, group_->review(by_nodes(call)));
    if (!group_->useful()) {
      group_.reset();
      next_join_ = 16 * std::max(broadcasts_, multicast_after);
    }
  }
  return group_ != nullptr;
}

Task Offload::through_ucc(Call& call, const auto& args) {
  const bool switch_only = use_ucc.index() == automatic;
  if (!ucc_tried_ && use_ucc.index() != never &&
      (!switch_only || (++blocking_calls_ > ucc_after && call.nodes->count() >= ucc_least_nodes))) {
    ucc_tried_ = true;
    const Team team = by_nodes(call);
    if (team.node().rank == 0) ucc_ = UccTeam::acquire(team.leaders(), switch_only);
    ucc_ready_ = ucc_ != nullptr;
    pt2pt::run_task(*call.channel, bcast(team.node(), Buffer::raw(&ucc_ready_, sizeof ucc_ready_), 0));
  }
  return takes(args) ? run(call, args) : coll::run(call, args);
}

Task Offload::run_blocking(Call& call, const Barrier& args) { return through_ucc(call, args); }
Task Offload::run_blocking(Call& call, const Allreduce& args) { return through_ucc(call, args); }

Task Offload::run_blocking(Call& call, const Bcast& args) {
  if (!multicast_ready(call, args.data.size)) return through_ucc(call, args);
  return bcast_by_leaders(by_nodes(call), args.data, args.root, [this, &args](const Team& leaders, int root) {
    return group_->bcast(leaders, args.data, root);
  });
}

bool Offload::takes(const Barrier& /*args*/) const { return ucc_ready_ && forced_barrier().empty(); }

bool Offload::takes(const Bcast& args) const {
  return ucc_ready_ && forced_bcast().empty() && args.data.size != 0 && args.data.size <= ucc_longest;
}

bool Offload::takes(const Allreduce& args) const {
  return ucc_ready_ && forced_allreduce().empty() && !reductions_reproducible() && args.receive.size != 0 &&
         args.receive.size <= ucc_longest && ucc_operator(args.reducer.operation()) &&
         ucc_type(args.reducer.type());
}

// The two coroutines take their turns as they start, which is inside the user's call.
Task Offload::run(Call& call, const Barrier& /*args*/) {
  const std::uint64_t turn = ucc_ != nullptr ? ucc_->take_turn() : 0;
  const Team team = by_nodes(call), node = team.node();
  co_await gather(node, {}, {}, 0);
  if (ucc_ != nullptr) {
    const ucc::Arguments arguments{.collective = ucc::Collective::barrier};
    bool done = false;
    co_await ucc_->run(team.leaders(), turn, arguments, done);
    if (!done) co_await barrier(team.leaders());
  }
  co_await bcast(node, {}, 0);
}

Task Offload::run(Call& call, const Allreduce& args) {
  const std::uint64_t turn = ucc_ != nullptr ? ucc_->take_turn() : 0;
  const Team team = by_nodes(call), node = team.node();
  const Reduction job{&args.reducer, args.send.base, args.receive.base, args.receive.size};
  co_await reduce(node, job, 0);
  if (ucc_ != nullptr) {
    const ucc::Array both{job.out, job.size / args.reducer.unit(), *ucc_type(args.reducer.type())};
    const ucc::Arguments arguments{.collective = ucc::Collective::allreduce,
                                   .source = both,
                                   .destination = both,
                                   .op = *ucc_operator(args.reducer.operation()),
                                   .flags = ucc::Arguments::in_place};
    bool done = false;
    co_await ucc_->run(team.leaders(), turn, arguments, done);
    if (!done) co_await allreduce(team.leaders(), job.between(job.out, job.out));
  }
  co_await bcast(node, job.at(job.out), 0);
}

Task Offload::run(Call& call, const Bcast& args) {
  const std::uint64_t turn = ucc_ != nullptr ? ucc_->take_turn() : 0;
  return bcast_by_leaders(by_nodes(call), args.data, args.root,
                          [this, turn, &args](const Team& leaders, int root) {
                            return bcast_by_ucc(*ucc_, turn, leaders, args.data, root);
                          });
}

}  // namespace vb::coll::offload

#include "coll/construct.hpp"

#include <malloc.h>

#include <algorithm>

#include "coll/creation_group.hpp"
#include "pt2pt/faults.hpp"
#include "runtime/remote_jobs.hpp"

namespace vb::coll {
namespace {

using comm::Comm;
using comm::ContextId;
using comm::Group;
using comm::Peer;

using comm::by_bridge_tag;
using comm::by_group_tag;
using comm::by_stringtag;

// Without a communicator, the string's FNV-1a hash stands in for a context. Every process has channel 1.
CreationGroup creation_group_for(Group& group, std::string_view stringtag) {
  ContextId hash = 0xcbf29ce484222325;
  for (const unsigned char letter : stringtag) hash = (hash ^ letter) * 0x100000001b3;
  return {group, runtime::channel(1), by_stringtag | (hash * comm::traffic_kinds + comm::construction), 0};
}

void run(const CreationGroup& members, runtime::Task task) {
  pt2pt::run_task(*members.channel, std::move(task));
}

ContextProposal agree_now(const CreationGroup& members, std::uint16_t flags = 0) {
  ContextProposal proposal = ContextProposal::propose();
  proposal.flags = flags;
  run(members, agree(members, proposal));
  return proposal;
}

Ref<Comm> build(const ContextProposal& proposal, Ref<Group> group, Ref<Group> remote = {}) {
  return make<Comm>(proposal.context, proposal.channel(), std::move(group), std::move(remote));
}

Ref<Comm> inherit(Comm& parent, Ref<Comm> child) {
  child->set_errhandler(parent.errhandler());
  return child;
}

Ref<Comm> copy_of(Comm& parent, const ContextProposal& proposal) {
  Ref<Comm> copy = inherit(parent, build(proposal, parent.group, parent.inter() ? parent.peers : nullptr));
  copy->topology = parent.topology;
  return copy;
}

runtime::Task finish_duplicate(CreationGroup members, ContextProposal proposal, Ref<Comm> comm) {
  co_await agree(members, proposal);
  comm->become(proposal.context, proposal.channel(), comm->group, comm->inter() ? comm->peers : nullptr);
}

void check_subgroup(const Comm& parent, const Group& group) {
  if (&group == parent.group.get()) return;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (parent.group->contains(group[rank])) continue;
    throw_mpi_error(MPI_ERR_GROUP,
                    "rank {} of the group is not in the communicator; pass a subset of its group", rank);
  }
}

struct SplitArguments {
  Count color, key;
  ContextProposal proposal;
};

// Those members of `group` that passed `color`, sorted by key. Their proposals are combined into `proposal`.
Ref<Group> members_of_color(const Group& group, std::span<const SplitArguments> arguments, Count color,
                            ContextProposal& proposal) {
  std::vector<std::pair<Count, int>> order;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (arguments[rank].color != color) continue;
    order.emplace_back(arguments[rank].key, rank);
    proposal.combine(arguments[rank].proposal);
  }
  std::sort(order.begin(), order.end());
  std::vector<Peer> members(order.size());
  std::transform(order.begin(), order.end(), members.begin(),
                 [&](auto entry) { return group[entry.second]; });
  return group.derive(std::move(members));
}

// What a leader tells the other leader about its group, and then its own group about the other.
struct GroupSummary {
  ContextProposal proposal;
  int size;
  int several_jobs;
  int off_fabric;   // Set if the fabric does not join the two leaders.
  int error_class;  // Set if the leader found no bridge.
};

// The cards of a group's members, each padded to the longest.
struct Cards {
  // Collective.
  static Cards gather(const CreationGroup& members) {
    const std::string& own = runtime::own_card();
    std::vector<std::uint32_t> sizes(members.size(), own.size());
    run(members, gather_all(members, std::as_writable_bytes(std::span(sizes))));
    Cards cards{std::ranges::max(sizes)};
    cards.text.resize(cards.stride * members.size());
    std::ranges::copy(own, &cards.text[cards.stride * members.me]);
    run(members, gather_all(members, std::as_writable_bytes(std::span(cards.text))));
    return cards;
  }
  std::vector<Peer> admit(bool off_fabric = false) const {
    std::vector<Peer> peers;
    for (std::size_t at = 0; at < text.size(); at += stride)
      peers.push_back(runtime::admit({&text[at], stride}, off_fabric));
    return peers;
  }
  std::size_t stride;
  std::vector<char> text;
};

// The context and tag on which the two leaders talk.
CreationGroup leaders_of(const CreationGroup& members, const Bridge& bridge) {
  if (bridge.comm != nullptr)
    return {*members.first, *bridge.comm->channel,
            by_bridge_tag | (bridge.comm->context + comm::construction), bridge.tag};
  const ContextId by_nonce = by_stringtag | (bridge.nonce * comm::traffic_kinds + comm::construction);
  return {*members.first, runtime::channel(1), bridge.nonce != 0 ? by_nonce : members.context, 1};
}

// Makes an intercommunicator. Each group agrees on a proposal, the leaders swap those and their lists of
// members, and each broadcasts what it has learnt. Between jobs, a member is listed by its card and not
// its number. `awaited` is set while the other leader waits for one more exchange with this one.
Ref<Comm> join(const CreationGroup& members, int leader, const FindBridge& find_bridge,
               std::optional<Bridge>& awaited) {
  Group& local = *members.first;
  ContextProposal proposal = agree_now(members);
  GroupSummary other{};
  Bridge bridge{};
  std::string cause = "the group's leader has failed; see its error";
  int swaps = 0;
  bool is_several = false;
  const auto swap_with_leader = [&](dtype::Buffer out, dtype::Buffer in) {
    const CreationGroup leaders = leaders_of(members, bridge);
    awaited.reset();
    run(leaders, sendrecv(leaders, bridge.remote_leader, out, in));
    if (++swaps < (other.several_jobs != 0 || is_several ? 4 : 2)) awaited = bridge;
  };
  if (members.me == leader) {
    try {
      bridge = find_bridge();
      is_several = local.has_remote_job_peers() || runtime::in_remote_job(bridge.remote_leader);
      const GroupSummary own{proposal, local.size(), is_several ? 1 : 0,
                             runtime::is_off_fabric(bridge.remote_leader)};
      swap_with_leader(buffer_of_one(own), buffer_of_one(other));
      other.several_jobs |= own.several_jobs;
    } catch (const std::runtime_error& error) {
      const auto* known = dynamic_cast<const Error*>(&error);
      other.error_class = known != nullptr ? known->code : MPI_ERR_OTHER;
      cause = error.what();
    }
  }
  run(members, broadcast(members, leader, buffer_of_one(other)));
  if (other.error_class != MPI_SUCCESS) throw Error(other.error_class, cause);

  // Every member gets the `count` elements of the other leader's list.
  const auto swap_lists = [&]<class T>(const std::vector<T>& ours, std::size_t count) {
    std::vector<T> theirs(count);
    if (members.me == leader) swap_with_leader(buffer_of(std::span(ours)), buffer_of(std::span(theirs)));
    run(members, broadcast(members, leader, buffer_of(std::span(theirs))));
    return theirs;
  };
  std::vector<Peer> remote;
  if (other.several_jobs != 0) {
    const Cards ours = Cards::gather(members);
    ours.admit();
    const std::size_t stride = swap_lists(std::vector{ours.stride}, 1)[0];
    remote = Cards{stride, swap_lists(ours.text, stride * other.size)}.admit(other.off_fabric != 0);
    // No member may send to the other group before all of that have admitted it.
    agree_now(members);
    swap_lists(std::vector<char>(1), 1);
  } else {
    remote = swap_lists(members.me == leader ? local.members() : std::vector<Peer>(), other.size);
  }
  if (std::any_of(remote.begin(), remote.end(), [&](Peer peer) { return local.contains(peer); })) {
    throw_mpi_error(MPI_ERR_COMM,
                    "the local and the remote group overlap; an intercommunicator needs disjoint groups");
  }
  proposal.combine(other.proposal);
  return build(proposal, &local, local.derive(std::move(remote)));
}

// The other group does not see a failure in this one, so its leader gets NO_DATA in place of the next
// exchange. `is_bridged` says that `find_bridge` only looks at the call's arguments.
Ref<Comm> join(const CreationGroup& members, int leader, const FindBridge& find_bridge, bool is_bridged) {
  std::optional<Bridge> awaited;
  bool has_asked = false;
  try {
    return join(
        members, leader, [&] { return has_asked = true, find_bridge(); }, awaited);
  } catch (const Error& error) {
    if (members.me != leader || !runtime::is_fault_class(error.code)) throw;
    if (is_bridged && !has_asked) awaited = find_bridge();
    if (!awaited) throw;
    const CreationGroup leaders = leaders_of(members, *awaited);
    run(leaders, refuse(leaders, awaited->remote_leader));
    throw;
  }
}

}  // namespace

Ref<Comm> duplicate(Comm& parent) { return copy_of(parent, agree_now(CreationGroup(parent))); }

std::pair<Ref<Comm>, pt2pt::Request*> start_duplicate(Comm& parent) {
  const ContextProposal proposal = ContextProposal::propose();
  Ref<Comm> copy = copy_of(parent, proposal);
  return {copy, &pt2pt::start_task(*parent.channel, &parent,
                                   finish_duplicate(CreationGroup(parent), proposal, copy))};
}

Ref<Comm> split(Comm& parent, Count color, int key) {
  const CreationGroup members(parent);
  ContextProposal proposal = ContextProposal::propose();
  std::vector<SplitArguments> all(members.size());
  all[members.me] = {color, key, proposal};
  run(members, gather_all(members, std::as_writable_bytes(std::span(all))));
  const auto part = [&](const Group& group) {
    return members_of_color(group,
                            std::span(all).subspan(&group == members.first.get() ? 0 : members.first->size()),
                            color, proposal);
  };
  const Ref<Group> local = color != MPI_UNDEFINED ? part(*parent.group) : nullptr;
  const Ref<Group> remote = local && parent.inter() ? part(*parent.peers) : nullptr;
  // glibc would keep the megabytes that a large split has used, since the new group lies above them in its
  // heap.
  if (constexpr std::size_t many = 8192; all.size() > many) {
    all = std::vector<SplitArguments>();
    malloc_trim(0);
  }
  if (!local || (remote && remote->size() == 0)) return {};
  return inherit(parent, build(proposal, local, remote));
}

Ref<Comm> create(Comm& parent, Group& group) {
  check_subgroup(parent, group);
  const int rank = group.rank_of(runtime::self());
  if (parent.inter()) return split(parent, rank == MPI_UNDEFINED ? MPI_UNDEFINED : 0, rank);
  const CreationGroup all(parent);
  if (rank == MPI_UNDEFINED) return {};
  return inherit(parent, build(agree_now({group, *all.channel, all.context, all.tag}), &group));
}

Ref<Comm> create_group(Comm& parent, Group& group, int tag) {
  check_subgroup(parent, group);
  if (!group.contains(runtime::self())) return {};
  const CreationGroup members(group, *parent.channel, by_group_tag | (parent.context + comm::construction),
                              tag);
  return inherit(parent, build(agree_now(members), &group));
}

Ref<Comm> create_from_group(Group& group, std::string_view stringtag) {
  if (group.size() == 0 || !group.contains(runtime::self())) return {};
  const CreationGroup members = creation_group_for(group, stringtag);
  // Each has met the other jobs' members, but perhaps not together with those of its own job.
  if (group.has_remote_job_peers()) Cards::gather(members).admit();
  return build(agree_now(members), &group);
}

Ref<Comm> create_intercomm(Comm& local, int leader, const FindBridge& find_bridge, bool is_bridged) {
  return inherit(local, join(CreationGroup(local), leader, find_bridge, is_bridged));
}

Ref<Comm> create_intercomm(Group& local, int leader, std::string_view stringtag,
                           const FindBridge& find_bridge) {
  if (!local.contains(runtime::self())) {
    throw_mpi_error(MPI_ERR_GROUP, "this process is not in local_group; pass the group that holds it there");
  }
  return join(creation_group_for(local, stringtag), leader, find_bridge, true);
}

Ref<Comm> merge(Comm& intercomm, bool high) {
  constexpr std::uint16_t first_is_high = 1, second_is_high = 2;
  const CreationGroup members(intercomm);
  const std::uint16_t own_flag = members.me < members.first->size() ? first_is_high : second_is_high;
  const ContextProposal proposal = agree_now(members, high ? own_flag : 0);
  return inherit(intercomm,
                 build(proposal, proposal.flags == first_is_high ? unite(*members.second, *members.first)
                                                                 : unite(*members.first, *members.second)));
}

void meet(Comm& comm) { agree_now(CreationGroup(comm)); }

void meet_or_lose(Comm& comm) {
  const CreationGroup members(comm);
  ContextProposal unused = ContextProposal::propose();
  pt2pt::run_task_despite_losses(*members.channel, agree(members, unused));
}

}  // namespace vb::coll

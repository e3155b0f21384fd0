// A communicator as a plain object. The constructors that need communication are in coll/.
#pragma once

#include <functional>
#include <memory>

#include "comm/errhandler.hpp"
#include "comm/group.hpp"
#include "comm/info.hpp"
#include "runtime/channel.hpp"

namespace vb::comm {

// A context id separates one communicator's messages from all others. One member computes it from its own
// rank and a counter, and tells the rest. So it is unique in the job without any agreement protocol, and is
// never reused.
using ContextId = std::uint64_t;
// The top two bits of the result are clear. Once the process has contact with another job, the ids are random
// instead, and have the bit `drawn` set.
ContextId allocate_context();
inline constexpr ContextId drawn = 1ULL << 61;
inline constexpr ContextId world_context = 0, self_context = 4;  // Never allocated.

// An offset that is added to a context id, to keep the kinds of traffic on one communicator apart.
enum Traffic : ContextId { point_to_point, collective, partitioned, construction, traffic_kinds };
// Constructions that only some ranks join are told apart by the user's tag, not by a count of the calls. They
// have contexts of their own, in the two bits that no allocated id uses.
inline constexpr ContextId by_group_tag = 1ULL << 62, by_bridge_tag = 2ULL << 62, by_stringtag = 3ULL << 62;

// Exists while this process takes part in making a communicator, for which messages may come early.
struct Construction {
  Construction();
  Construction(const Construction& /*other*/) : Construction() {}
  Construction& operator=(const Construction&) = default;
  ~Construction();
};

class Comm : public ErrorScope {
 public:
  static constexpr Kind object_kind = Kind::comm;
  // `remote` is null for an intracommunicator.
  Comm(ContextId context, runtime::Channel& channel, Ref<Group> group, Ref<Group> remote = {},
       Handle predefined = 0);
  ~Comm() override;
  // Calls `visit` for the communicator that has this context, if there is one. It searches them all.
  static void with_context(ContextId context, const std::function<void(Comm&)>& visit);
  static void for_each(const std::function<void(Comm&)>& visit);
  // For a communicator that was handed out before its members had agreed on these.
  void become(ContextId agreed, runtime::Channel& on, Ref<Group> members, Ref<Group> remote);

  // A communicator has ended once this process will start nothing more on it: it was disconnected, its
  // session or MPI was finalized, or it is gone.
  using Selection = std::function<bool(const Comm&)>;
  static void mark_ended(const Selection& selected);
  void mark_ended();
  static bool has_ended(ContextId context);
  // A counter that grows whenever a result of `has_ended` may have changed. It is far cheaper to read.
  static std::uint64_t endings();

  bool has_member(Peer peer) const { return group->contains(peer) || peers->contains(peer); }
  bool has_unacknowledged_failure() const { return failed_sources > acknowledged; }
  bool is_revoked() const;
  // Whether it is revoked or a member has failed, even if `fault` does not show that yet.
  bool has_known_fault() const;
  // A revocation outranks a failure.
  void note_fault(netmod::Status cause);
  // Call it once `context`, the groups or `fails_whole` are set, for the faults that came before.
  void catch_up_with_faults() const;

  bool inter() const { return peers.get() != group.get(); }
  int size() const { return group->size(); }
  // The VC to a rank of `peers`. Needs the channel's guard.
  runtime::VirtualConnection& vc(int peer_rank) const { return channel->vc((*peers)[peer_rank]); }
  // Makes a predefined handle invalid. The object stays, since references to it are not counted.
  void withdraw() { renew_handle(); }

  ContextId context;
  runtime::Channel* channel;  // The same index on every member.
  Ref<Group> group;
  Ref<Group> peers;  // The group that ranks refer to: the remote group if there is one, else `group`.
  int rank;
  // The size of `peers` for the quick paths, which leave a revoked communicator to the full ones.
  std::atomic<int> quick_peers;
  // Status::revoked; or Status::failed, once a member's failure has settled or has hit a collective here.
  std::atomic<netmod::Status> fault{netmod::Status::ok};
  // Counts of the failed members, in the order in which they became known: up to the last that is among
  // `peers` and has settled, and those that the application has acknowledged.
  std::atomic<int> failed_sources{0}, acknowledged{0};
  std::atomic<ContextId> revoked_with{UINT64_MAX};  // A revocation of that context id revokes this one too.
  std::atomic<bool> fails_whole{false};  // A member's failure cancels all its traffic, as for a window's.
  std::atomic<bool> connects{true};      // Whether the death of a member of another job ends this job.
  std::uint32_t constructions = 0;       // How many collective constructors have been called on it.
  Ref<Session> session;                  // That of `group`.
  Ref<Info> hints;                       // Null until one is set. Guarded by `annotation_lock`.

  std::unique_ptr<Attachment> send_buffer, collectives;
  std::shared_ptr<const Attachment> topology;

 private:
  bool ended_ = false;
};

}  // namespace vb::comm

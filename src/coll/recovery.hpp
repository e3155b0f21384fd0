// The collectives that work on a communicator with failed members, and on a revoked one. They have an order
// of their own, apart from that of the other collectives.
#pragma once

#include "comm/comm.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll {

// MPIX_Comm_iagree.
pt2pt::Request& start_agreement(comm::Comm& comm, int& flag);
// MPIX_Comm_ishrink. The result can be used once the request has finished.
std::pair<Ref<comm::Comm>, pt2pt::Request*> start_shrink(comm::Comm& comm);
// Returns once every member has called it or has failed, and says whether any has failed.
bool meet_survivors(comm::Comm& comm);

// Makes the creation of a window or a file succeed on all survivors or on none, since the others would
// otherwise access what one has freed. `own` is the new object's communicator, which a revocation of `parent`
// also hits until then. Unless `confirm` is called, the destructor votes against.
class CreationVote {
 public:
  CreationVote(const comm::Comm& parent, comm::Comm& own);
  CreationVote(const CreationVote&) = delete;
  CreationVote& operator=(const CreationVote&) = delete;
  ~CreationVote();
  // Throws if a member has voted against.
  void confirm();

 private:
  comm::Comm* own_;
  const comm::ContextId parent_;
};

}  // namespace vb::coll

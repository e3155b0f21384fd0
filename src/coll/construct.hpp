// The communicator constructors. Each is collective and, but for `start_duplicate`, blocks.
//
// A result inherits its parent's error handler, and no hints or attributes. It is null where the standard
// gives MPI_COMM_NULL.
#pragma once

#include <functional>
#include <string_view>

#include "comm/comm.hpp"
#include "pt2pt/request.hpp"

namespace vb::coll {

// These two keep the topology.
Ref<comm::Comm> duplicate(comm::Comm& parent);
// The result can communicate once the request has finished.
std::pair<Ref<comm::Comm>, pt2pt::Request*> start_duplicate(comm::Comm& parent);

Ref<comm::Comm> split(comm::Comm& parent, Count color, int key);
// All ranks of `parent` call it, with groups that are equal or disjoint.
Ref<comm::Comm> create(comm::Comm& parent, comm::Group& group);
// Only the members of `group` call these two.
Ref<comm::Comm> create_group(comm::Comm& parent, comm::Group& group, int tag);
Ref<comm::Comm> create_from_group(comm::Group& group, std::string_view stringtag);

// How the leader of one group of a new intercommunicator reaches the other's.
struct Bridge {
  const comm::Comm* comm = nullptr;  // Null in the sessions model, and for a port.
  comm::Peer remote_leader;
  int tag = 0;
  std::uint64_t nonce = 0;                    // For a port: a random number that both leaders know.
  std::shared_ptr<const comm::Peer> joining;  // See runtime::begin_joining.
};
// Only the leader calls `find_bridge`. If that throws, its whole group does. With `is_bridged` it does
// not wait for anything.
using FindBridge = std::function<Bridge()>;
Ref<comm::Comm> create_intercomm(comm::Comm& local, int leader, const FindBridge& find_bridge,
                                 bool is_bridged = false);
Ref<comm::Comm> create_intercomm(comm::Group& local, int leader, std::string_view stringtag,
                                 const FindBridge& find_bridge);
Ref<comm::Comm> merge(comm::Comm& intercomm, bool high);

// Returns once all members, of both groups if there are two, have called it.
void meet(comm::Comm& comm);
// The same, but a member of another job may die meanwhile, and its last messages may be lost with it.
void meet_or_lose(comm::Comm& comm);

}  // namespace vb::coll

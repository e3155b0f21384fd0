// The communicator constructors.
#include "api/communicators.hpp"
#include "coll/construct.hpp"
#include "comm/attributes.hpp"
#include "runtime/runtime.hpp"
#include "session/session.hpp"
#include "topo/hardware.hpp"

namespace vb::api {
namespace {

using comm::Comm;
using comm::Group;
using comm::Info;

void comm_dup_with_info(Comm& parent, const Info* info, MPI_Comm& handle) {
  hand_out(handle, info, [&] {
    Ref<Comm> copy = coll::duplicate(parent);
    comm::copy_attributes(parent, *copy);
    return copy;
  });
}
void comm_dup(Comm& parent, MPI_Comm& handle) { comm_dup_with_info(parent, nullptr, handle); }

void comm_idup_with_info(Comm& parent, const Info* info, MPI_Comm& handle, MPI_Request& request_handle) {
  request_handle = MPI_REQUEST_NULL;
  hand_out(handle, info, [&] {
    // The exchange starts first, so that a callback's failure here leaves no other rank waiting.
    auto [copy, request] = coll::start_duplicate(parent);
    try {
      comm::copy_attributes(parent, *copy);
    } catch (...) {
      request->abandon();
      throw;
    }
    request_handle = AnyHandle{request->handle()};
    return copy;
  });
}
void comm_idup(Comm& parent, MPI_Comm& handle, MPI_Request& request) {
  comm_idup_with_info(parent, nullptr, handle, request);
}

void comm_create(Comm& parent, Group& group, MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] { return coll::create(parent, group); });
}

void comm_create_group(Comm& parent, Group& group, int tag, MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] { return coll::create_group(intracomm(parent), group, tag); });
}

void comm_split(Comm& parent, int color, int key, MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] {
    if (color < 0 && color != MPI_UNDEFINED)
      throw_mpi_error(MPI_ERR_ARG, "color is {}; it must be 0 or more, or MPI_UNDEFINED", color);
    return coll::split(parent, color, key);
  });
}

Ref<Comm> with_resource_hint(Ref<Comm> made, const std::string& type) {
  if (made) made->hints = make<Info>(Info::Entries{{comm::resource_type_key, type}});
  return made;
}

Ref<Comm> split_by_type(Comm& parent, int type, int key, Info* info) {
  const auto hint = [info](const char* name) { return info != nullptr ? info->get(name) : std::nullopt; };
  switch (type) {
    case MPI_COMM_TYPE_SHARED:
      return topo::split_by_resource(parent, topo::shared_memory, key);
    case MPI_COMM_TYPE_HW_UNGUIDED: {
      std::string level;
      const Ref<Comm> made = topo::split_by_next_level(parent, key, level);
      if (made && info != nullptr && !info->predefined()) info->set(comm::resource_type_key, level);
      return with_resource_hint(made, level);
    }
    case MPI_COMM_TYPE_RESOURCE_GUIDED:
      if (const auto name = hint("mpi_pset_name"); name && parent.session) {
        // No two process sets of one name overlap, so the first member tells them apart.
        if (const auto set = session::process_set(*parent.session, *name))
          return coll::split(parent, (*set)[0], key);
      }
      [[fallthrough]];
    case MPI_COMM_TYPE_HW_GUIDED:
      if (const auto resource = hint(comm::resource_type_key)) {
        return with_resource_hint(topo::split_by_resource(parent, *resource, key), *resource);
      }
      [[fallthrough]];
    case MPI_UNDEFINED:
      return coll::split(parent, MPI_UNDEFINED, key);
    default:
      throw_mpi_error(MPI_ERR_ARG,
                      "split_type is {}; use one of the MPI_COMM_TYPE_ constants, or MPI_UNDEFINED", type);
  }
}

void comm_split_type(Comm& parent, int type, int key, Info* info, MPI_Comm& handle) {
  hand_out(handle, info, [&] { return split_by_type(parent, type, key, info); });
}

void check_leader(int leader, const char* name, const Group& group) {
  if (leader < 0 || leader >= group.size())
    throw_mpi_error(MPI_ERR_RANK, "{} is {}; use 0 to {}", name, leader, group.size() - 1);
}

void intercomm_create(Comm& local, int leader, MPI_Comm peer_comm, int remote_leader, int tag,
                      MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] {
    check_leader(leader, "local_leader", *intracomm(local).group);
    return coll::create_intercomm(
        local, leader,
        [&]() -> coll::Bridge {
          const auto& bridge = object<Comm>(peer_comm, "peer_comm");
          check_leader(remote_leader, "remote_leader", *bridge.peers);
          check_tag(tag, "tag");
          return {&bridge, (*bridge.peers)[remote_leader], tag};
        },
        /*is_bridged=*/true);
  });
}

void intercomm_merge(Comm& parent, int high, MPI_Comm& handle) {
  hand_out(handle, nullptr, [&] { return coll::merge(intercomm(parent), high != 0); });
}

// What the two constructors without a parent share.
template <class Construct>
void hand_out_named(MPI_Comm& handle, std::string_view stringtag, const Info* info, comm::Errhandler& handler,
                    Construct construct) {
  hand_out(handle, info, [&] {
    handler.check_serves(Kind::comm);
    if (stringtag.size() > MPI_MAX_STRINGTAG_LEN) {
      throw_mpi_error(MPI_ERR_ARG, "stringtag has {} characters; shorten it to {}", stringtag.size(),
                      MPI_MAX_STRINGTAG_LEN);
    }
    if (!runtime::running())
      throw_mpi_error(MPI_ERR_GROUP, "the group's session has ended; take a group from an open one");
    Ref<Comm> made = construct();
    if (made) made->set_errhandler(&handler);
    return made;
  });
}

void comm_create_from_group(Group& group, std::string_view stringtag, const Info* info,
                            comm::Errhandler& handler, MPI_Comm& handle) {
  hand_out_named(handle, stringtag, info, handler, [&] { return coll::create_from_group(group, stringtag); });
}

void intercomm_create_from_groups(Group& local, int leader, MPI_Group remote_group, int remote_leader,
                                  std::string_view stringtag, const Info* info, comm::Errhandler& handler,
                                  MPI_Comm& handle) {
  hand_out_named(handle, stringtag, info, handler, [&]() -> Ref<Comm> {
    if (local.size() == 0 || remote_group == MPI_GROUP_EMPTY) return {};
    check_leader(leader, "local_leader", local);
    return coll::create_intercomm(local, leader, stringtag, [&]() -> coll::Bridge {
      const auto& remote = object<Group>(remote_group, "remote_group");
      check_leader(remote_leader, "remote_leader", remote);
      return {nullptr, remote[remote_leader], 0};
    });
  });
}

}  // namespace
}  // namespace vb::api

#include "entries/constructors.inc"

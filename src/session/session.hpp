// The sessions model. Sessions work before, beside and after the world model.
#pragma once

#include <array>

#include "comm/comm.hpp"

namespace vb::session {

// `info` may be null.
Ref<comm::Session> start(const comm::Info* info);
void end(const comm::Session& session);
Ref<comm::Info> hints_of(const comm::Session& session);

inline constexpr std::array<std::string_view, 2> process_sets{"mpi://WORLD", "mpi://SELF"};
// Null if no process set has that name.
Ref<comm::Group> process_set(comm::Session& session, std::string_view name);

}  // namespace vb::session

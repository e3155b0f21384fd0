// How this process was started, as MPI_INFO_ENV tells it.
#pragma once

#include <span>

#include "comm/errhandler.hpp"
#include "comm/info.hpp"

namespace vb::session {

// With no `arguments`, those of this process are used. The answer is the same before and after MPI_Init.
Ref<comm::Info> launch_info(std::span<char* const> arguments);
// Fills MPI_INFO_ENV, once the runtime is up.
void publish_launch_info(int thread_level);

// The handler of the predefined communicators, and of errors outside them. Null for MPI_ERRORS_ARE_FATAL.
Ref<comm::Errhandler> initial_errhandler();
// What the job was started with, for sessions that ask for none.
std::string requested_memory_kinds();

// Such as "MPI_THREAD_SINGLE", to and from the level.
const char* thread_level_name(int level);
std::optional<int> thread_level_named(std::string_view name);

}  // namespace vb::session

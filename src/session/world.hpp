// The world model: MPI_Init to MPI_Finalize.
#pragma once

namespace vb::session {

// Returns the thread level provided.
int start_world(int required_level);
void end_world();

// These may be asked at any time, from any thread.
bool world_started();
bool world_ended();

// These throw unless MPI_Init was called or a session is open.
int thread_level();
bool on_main_thread();

}  // namespace vb::session

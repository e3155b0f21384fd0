// Ranks that pass different sizes may choose different algorithms, and would then wait for each other for
// ever. So each call notes its size. A rank that has waited for seconds sends its note to the ranks that it
// waits for, and one that has noted another size for that call ends the job.
#pragma once

#include "coll/calls.hpp"

namespace vb::coll {

void note_size(const Call& call, std::size_t size);
// For a wait in shared memory, which no transfer shows.
void note_wait(const Call& call, netmod::Peer peer);

// It does nothing for a call in which the ranks' sizes may differ.
template <class Arguments>
void note_size_of(const Call& call, const Arguments& args) {
  if (call.inter() || !can_share(args)) return;
  if constexpr (std::is_same_v<Arguments, Barrier>) {
    note_size(call, 0);
  } else if constexpr (std::is_same_v<Arguments, Bcast>) {
    note_size(call, args.data.size);
  } else if constexpr (requires { args.send.size + args.receive.size; }) {
    if constexpr (std::is_same_v<Arguments, Allgather>) {
      if (!args.receive.list.empty()) return;
    }
    note_size(call, std::max(args.send.size, args.receive.size));
  }
}

}  // namespace vb::coll

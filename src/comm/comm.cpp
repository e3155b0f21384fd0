#include "comm/comm.hpp"

#include "runtime/runtime.hpp"

namespace vb::comm {

ContextId coin_context() {
  static constinit std::atomic<ContextId> count{self_context / traffic_kinds + 1};
  const ContextId serial = count.fetch_add(1, std::memory_order_relaxed);
  return (serial * runtime::job_size() + runtime::self()) * traffic_kinds;
}

Comm::Comm(ContextId context, runtime::Channel& channel, Ref<Group> group, Ref<Group> remote,
           Handle predefined)
    : ErrorScope(object_kind, predefined),
      context(context),
      channel(&channel),
      group(std::move(group)),
      peers(remote ? std::move(remote) : this->group),
      rank(this->group->rank_of(runtime::self())),
      session(this->group->session) {}

}  // namespace vb::comm

#include "netmod/netmod.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace vb::netmod {

void Context::report_failure(Endpoint& endpoint, std::string reason) {
  if (!endpoint.usable()) return;
  VB_LOG(connect, "rank {}: failed: {}", endpoint.peer, reason);
  endpoint.usable_ = false;
  receiver.on_failure(receiver, {endpoint.peer, std::move(reason)});
  endpoint.release();
}

void Context::report_failure_of_all(std::string reason) {
  receiver.on_failure(receiver, {Failure::all_peers, std::move(reason)});
}

// It allocates nothing, since the exception may say that memory has run out.
void Context::report_exception() noexcept {
  receiver.on_failure(receiver, {Failure::all_peers, {}, std::current_exception()});
}

std::unique_ptr<Multicast> Netmod::join_multicast(std::uint64_t /*choice*/) {
  throw_setup_error("the job uses {}", name());
}

}  // namespace vb::netmod

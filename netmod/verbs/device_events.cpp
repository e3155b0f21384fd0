// What the connector does about the asynchronous events of its device.
#include "base/log.hpp"
#include "netmod/verbs/connector.hpp"

namespace vb::netmod::verbs {

void Connector::fail_all(const std::string& reason) {
  for (VerbsContext* context : contexts_) {
    if (context != nullptr) context->defer_failure({Failure::all_peers, reason});
  }
}

// With no other rail to move to, the connections are left to their retries, which may outlast a short outage.
void Connector::check_port() {
  const bool was_down = port_.down();
  const bool moved = port_.refresh();
  if (moved) handles_.renew();
  if (recovers() && (moved || (port_.down() && port_.has_other_rail()))) {
    for (auto& [endpoint, lease] : leases_) condemn(lease);
  }
  for (VerbsContext* context : contexts_) {
    if (context != nullptr && (moved || was_down != port_.down())) context->announce_deferred();
  }
}

void Connector::handle_async_events() {
  for (ibv_async_event event; ibv_get_async_event(device_.context.get(), &event) == 0;
       ibv_ack_async_event(&event)) {
    const char* cause = ibv_event_type_str(event.event_type);
    VB_LOG(connect, "{} reports an event: {}", device_.name, cause);
    switch (event.event_type) {
      case IBV_EVENT_DEVICE_FATAL:
      case IBV_EVENT_CQ_ERR:
      case IBV_EVENT_SRQ_ERR:
        fail_all(fmt::format("{} has failed: {}; see the kernel's log", device_.name, cause));
        break;
      // A connection is destroyed only under the mutex, so it still exists. The adapter may have stopped it
      // of its own accord.
      case IBV_EVENT_QP_LAST_WQE_REACHED: {
        auto& connection = *static_cast<Connection*>(event.element.qp->qp_context);
        connection.last_wqe_reached = true;
        if (recovers()) condemn(*find(connection.endpoint()));
        connection.context().announce_deferred();
        break;
      }
      case IBV_EVENT_PORT_ERR:
      case IBV_EVENT_PORT_ACTIVE:
      case IBV_EVENT_GID_CHANGE:
        if (event.element.port_num != device_.route.port) break;
        if (event.event_type == IBV_EVENT_PORT_ERR) port_.note_link_down();
        check_port();
        break;
      case IBV_EVENT_QP_ACCESS_ERR:
        warn("{} has closed a connection: {}", device_.name, cause);
        break;
      default:
        break;
    }
  }
}

}  // namespace vb::netmod::verbs

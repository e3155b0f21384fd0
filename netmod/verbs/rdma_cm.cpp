// Handshakes through librdmacm, which takes the path from the routing table and the subnet administrator.
//
// The CM's REQ, REP and RTU messages carry the three stages. The CM cannot merge two requests that cross, so
// only the lower rank of a pair makes a real one. The higher rank's request merely asks for that, and is
// rejected. A REJ also stands for Stage::busy, and a DREQ for Stage::gone.
#include "netmod/verbs/rdma_cm.hpp"

#include <ifaddrs.h>

#include <map>

namespace vb::netmod::verbs {
namespace {

constexpr int resolve_milliseconds = 5000;
constexpr int backlog = 1024;

// The fields of a Handshake that librdmacm does not carry itself.
struct PrivateData {
  std::uint64_t secret, own_secret, scratch_address;
  std::uint32_t scratch_key;
  Peer from;
  std::uint32_t serial, ip;
  UdAddress ud;
  std::uint16_t index, port, version, channel, reads, insists;
};
static_assert(sizeof(PrivateData) == 56, "the most that a request carries");
// The reason in a REJ if the peer's program, and not its kernel, has refused.
constexpr int consumer_reject = 28;

class RdmaCm final : public ConnectionManager {
 public:
  explicit RdmaCm(const Device& device)
      : device_(device),
        events_(make_event_channel()),
        listener_(bind_to_port(device, events_.get(), RDMA_PS_TCP)) {
    check_call(rdma_listen(listener_.get(), backlog) == 0, "rdma_listen");
  }

  void fill_address(Address& address) const override {
    address.ip = listener_->route.addr.src_sin.sin_addr.s_addr;
    address.port = rdma_get_src_port(listener_.get());
  }
  int descriptor() const override { return events_->fd; }

  int send(Peer peer, const Address& to, const Handshake& handshake) override {
    if (handshake.stage == Stage::busy) return 0;  // `receive` rejects the request.
    if (handshake.stage == Stage::gone) {
      connections_.erase({peer, handshake.channel});
      return 0;
    }
    CmConnection& connection = connections_[{peer, handshake.channel}];
    connection.peer = peer;
    connection.to = to;
    connection.handshake = handshake;
    if (handshake.stage == Stage::created) return connection.id ? 0 : resolve_address(connection, to);
    if (handshake.stage == Stage::ready) return rdma_establish(connection.id.get()) == 0 ? 0 : errno;
    if (!unanswered_ || unanswered_from_ != std::pair(to.secret, handshake.channel))
      return 0;  // The kernel repeats a reply.
    connection.id = std::move(unanswered_);
    connection.id->context = &connection;
    return send_private_data(rdma_accept, connection, handshake.qp_info.qpn);
  }

  std::optional<Delivery> receive() override {
    for (rdma_cm_event* next = nullptr;;) {
      if (const auto refused = std::move(unanswered_)) rdma_reject(refused.get(), nullptr, 0);
      if (rdma_get_cm_event(events_.get(), &next) != 0) return std::nullopt;
      const rdma_cm_event event = *next;
      PrivateData private_data{};
      if (event.param.conn.private_data != nullptr &&
          event.param.conn.private_data_len >= sizeof private_data)
        private_data = load<PrivateData>(event.param.conn.private_data);
      rdma_ack_cm_event(next);
      if (auto delivery = handle(event, private_data)) return delivery;
    }
  }

 private:
  struct CmConnection {
    // As Connector::is_lower.
    bool peer_is_lower() const {
      return handshake.from != of_remote_job ? peer < handshake.from : to.secret < handshake.address.secret;
    }
    RdmaCmOwned<rdma_cm_id> id;
    Peer peer;
    Address to;
    Handshake handshake;  // The last from this end.
    int error = 0;
  };

  // Returns why the attempt before this one failed, if it did.
  int resolve_address(CmConnection& connection, const Address& to) {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(events_.get(), &id, &connection, RDMA_PS_TCP) != 0) return errno;
    RdmaCmOwned<rdma_cm_id> made(id);
    std::uint8_t service = device_.route.traffic_class;
    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &service, sizeof service);
    sockaddr_in here{AF_INET, 0, listener_->route.addr.src_sin.sin_addr};
    sockaddr_in there{AF_INET, static_cast<in_port_t>(to.port), {to.ip}};
    if (rdma_resolve_addr(id, reinterpret_cast<sockaddr*>(&here), reinterpret_cast<sockaddr*>(&there),
                          resolve_milliseconds) != 0)
      return errno;
    connection.id = std::move(made);
    return connection.error;
  }

  static int send_private_data(int (*action)(rdma_cm_id*, rdma_conn_param*), CmConnection& connection,
                               std::uint32_t qpn) {
    const Handshake& handshake = connection.handshake;
    const Address& own = handshake.address;
    const QpInfo& qp_info = handshake.qp_info;
    const PrivateData private_data{handshake.secret,
                                   own.secret,
                                   qp_info.scratch.address,
                                   static_cast<std::uint32_t>(qp_info.scratch.key),
                                   handshake.from,
                                   qp_info.serial,
                                   own.ip,
                                   own.ud,
                                   static_cast<std::uint16_t>(qp_info.index),
                                   static_cast<std::uint16_t>(own.port),
                                   handshake.version,
                                   static_cast<std::uint16_t>(handshake.channel),
                                   own.location.reads,
                                   handshake.insists};
    rdma_conn_param parameters{
        .private_data = &private_data, .private_data_len = sizeof private_data, .srq = 1, .qp_num = qpn};
    return action(connection.id.get(), &parameters) == 0 ? 0 : errno;
  }

  std::optional<Delivery> deliver(const rdma_cm_event& event, const PrivateData& private_data, Stage stage,
                                  std::uint32_t own_serial = 0) const {
    ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR}, sending{.qp_state = IBV_QPS_RTS};
    int fields = 0;
    if (rdma_init_qp_attr(event.id, &receiving, &fields) != 0 ||
        rdma_init_qp_attr(event.id, &sending, &fields) != 0)
      return std::nullopt;
    receiving.path_mtu = std::min(receiving.path_mtu, static_cast<ibv_mtu>(device_.location.mtu));
    Address address{device_.location, private_data.own_secret, 0,
                    private_data.ud,  private_data.ip,         private_data.port};
    const ibv_ah_attr& route = receiving.ah_attr;
    address.location.gid = route.is_global != 0 ? route.grh.dgid : event.id->route.addr.addr.ibaddr.dgid;
    address.location.lid = route.dlid;
    address.location.needs_grh = route.is_global;
    address.location.reads = static_cast<std::uint8_t>(private_data.reads);
    const QpInfo qp_info{{private_data.scratch_address, private_data.scratch_key},
                         receiving.dest_qp_num,
                         0,
                         private_data.serial,
                         private_data.index};
    return Delivery{{private_data.secret, private_data.version, private_data.insists, stage,
                     private_data.from, private_data.channel, address, qp_info, own_serial},
                    Path{receiving.ah_attr, receiving.path_mtu, sending.sq_psn, receiving.rq_psn}};
  }

  // What the peer would have answered to this end's last handshake.
  static Delivery answer_to(const CmConnection& connection, Stage stage) {
    Handshake answer = connection.handshake;
    answer.secret = answer.address.secret;
    answer.stage = stage;
    answer.from = connection.peer;
    answer.address = connection.to;
    answer.qp_info.serial = std::exchange(answer.peer_serial, answer.qp_info.serial);
    return {answer};
  }

  std::optional<Delivery> handle(const rdma_cm_event& event, const PrivateData& private_data) {
    if (event.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
      unanswered_.reset(event.id);
      unanswered_from_ = {private_data.own_secret, private_data.channel};
      return deliver(event, private_data, Stage::created);
    }
    auto* connection = static_cast<CmConnection*>(event.id->context);
    if (connection == nullptr) return std::nullopt;
    int error = 0;
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED:
        error = rdma_resolve_route(event.id, resolve_milliseconds) == 0 ? 0 : errno;
        break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        // The higher rank's request names a false queue pair. If it named the real one, the peer's kernel
        // would take the later reply for a stale connection.
        error = send_private_data(
            rdma_connect, *connection,
            connection->handshake.qp_info.qpn ^ (connection->peer_is_lower() ? 0x800000 : 0));
        break;
      case RDMA_CM_EVENT_CONNECT_RESPONSE:
        return deliver(event, private_data, Stage::connected, connection->handshake.qp_info.serial);
      case RDMA_CM_EVENT_ESTABLISHED:
        return answer_to(*connection, Stage::ready);
      case RDMA_CM_EVENT_DISCONNECTED:
        return answer_to(*connection, Stage::gone);
      case RDMA_CM_EVENT_REJECTED: {
        // If this end has sent a reply, the peer has given the connection up.
        const bool replied = connection->handshake.stage != Stage::created;
        const Delivery answer = answer_to(*connection, replied ? Stage::gone : Stage::busy);
        *connection = {.error = ECONNREFUSED};
        return replied || event.status == consumer_reject ? std::optional(answer) : std::nullopt;
      }
      case RDMA_CM_EVENT_ADDR_ERROR:
      case RDMA_CM_EVENT_ROUTE_ERROR:
      case RDMA_CM_EVENT_CONNECT_ERROR:
      case RDMA_CM_EVENT_UNREACHABLE:
        error = EHOSTUNREACH;
        break;
      default:
        break;
    }
    if (error != 0) *connection = {.error = error};  // The connector tries again.
    return std::nullopt;
  }

  const Device& device_;
  RdmaCmOwned<rdma_event_channel> events_;
  RdmaCmOwned<rdma_cm_id> listener_;
  RdmaCmOwned<rdma_cm_id> unanswered_;                       // The request that was delivered last.
  std::pair<std::uint64_t, std::uint32_t> unanswered_from_;  // Its sender's secret, and its channel.
  std::map<std::pair<Peer, std::uint32_t>, CmConnection> connections_;  // By peer and channel.
};

}  // namespace

RdmaCmOwned<rdma_event_channel> make_event_channel() {
  RdmaCmOwned<rdma_event_channel> events(rdma_create_event_channel());
  check_call(events != nullptr, "rdma_create_event_channel");
  fcntl(events->fd, F_SETFL, O_NONBLOCK);
  return events;
}

RdmaCmOwned<rdma_cm_id> bind_to_port(const Device& device, rdma_event_channel* events,
                                     rdma_port_space space) {
  ifaddrs* first = nullptr;
  check_call(getifaddrs(&first) == 0, "getifaddrs");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> list(first, freeifaddrs);
  const auto gid = load<in6_addr>(&device.location.gid);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    // One port can be in several VLANs, and the GID says which is meant.
    if (IN6_IS_ADDR_V4MAPPED(&gid) && gid.s6_addr32[3] != load<sockaddr_in>(each->ifa_addr).sin_addr.s_addr)
      continue;
    rdma_cm_id* made = nullptr;
    check_call(rdma_create_id(events, &made, nullptr, space) == 0, "rdma_create_id");
    RdmaCmOwned<rdma_cm_id> id(made);
    if (rdma_bind_addr(made, each->ifa_addr) == 0 && made->verbs != nullptr &&
        made->port_num == device.route.port &&
        ibv_get_device_guid(made->verbs->device) == ibv_get_device_guid(device.context->device))
      return id;
  }
  throw_setup_error("{} has no IPv4 address; give it one, on InfiniBand through IPoIB", device.name);
}

std::unique_ptr<ConnectionManager> make_rdma_cm(const Device& device) {
  return std::make_unique<RdmaCm>(device);
}

}  // namespace vb::netmod::verbs

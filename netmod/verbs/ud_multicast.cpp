// Multicast over a UD queue pair. librdmacm is used only to join the group, so that the switches forward it;
// the queue pair is on the netmod's own device context.
#include "netmod/verbs/ud_multicast.hpp"

#include <arpa/inet.h>

#include <chrono>
#include <optional>

#include "base/setting.hpp"
#include "netmod/verbs/rdma_cm.hpp"

namespace vb::netmod::verbs {
namespace {

using namespace std::chrono_literals;

TextSetting fixed_group{Category::verbs, "multicast_group", "",
                        "an IPv4 multicast address, such as 239.192.0.1",
                        "The one group that all broadcasts share. If blank, each communicator takes one of "
                        "239.192.0.0/14 at random."};

constexpr std::size_t receive_bytes = 512 << 10;
constexpr std::uint32_t sends = 32;
constexpr auto longest_join = 10s;

sockaddr_in group_address(std::uint64_t choice) {
  sockaddr_in group{.sin_family = AF_INET, .sin_addr = {htonl(0xefc00000 | (choice & 0x3ffff))}};
  if (const std::string& text = fixed_group.get(); !text.empty()) {
    if (inet_pton(AF_INET, text.c_str(), &group.sin_addr) != 1 || !IN_MULTICAST(ntohl(group.sin_addr.s_addr)))
      throw_setup_error("{} is \"{}\"; set it to {}", fixed_group.variable(), text,
                        fixed_group.accepted_text());
  }
  return group;
}

class UdMulticast final : public Multicast {
 public:
  UdMulticast(const Device& device, sockaddr_in group)
      : device_(device),
        mtu_(std::size_t{128} << device.location.mtu),
        receives_(static_cast<std::uint32_t>(receive_bytes / std::max(device.port_mtu, least_datagram))),
        events_(make_event_channel()) {
    if (mtu_ < least_datagram)
      throw_setup_error("the MTU of {} is below {}; raise it", device.name, least_datagram);
    id_ = bind_to_port(device, events_.get(), RDMA_PS_UDP);
    if (device.location.ethernet != 0) {
      // Soft-RoCE hears only the groups that the host's IP stack is in.
      socket_ = own(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
      const ip_mreq request{group.sin_addr, id_->route.addr.src_sin.sin_addr};
      check_call(setsockopt(socket_.get(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &request, sizeof request) == 0,
                 "IP_ADD_MEMBERSHIP");
    }
    check_call(rdma_join_multicast(id_.get(), reinterpret_cast<sockaddr*>(&group), nullptr) == 0,
               "rdma_join_multicast");
  }
  ~UdMulticast() override {
    if (attached_) ibv_detach_mcast(qp_.get(), &group_.ah_attr.grh.dgid, group_.ah_attr.dlid);
  }

  bool joined() override {
    if (attached_) return true;
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(events_.get(), &event) != 0) {
      check_call(errno == EAGAIN, "rdma_get_cm_event");
      if (std::chrono::steady_clock::now() < deadline_) return false;
      throw_setup_error("the request to join got no answer; check the subnet manager");
    }
    const rdma_cm_event answer = *event;
    rdma_ack_cm_event(event);
    if (answer.event != RDMA_CM_EVENT_MULTICAST_JOIN)
      throw_setup_error("the request to join got {}; check the subnet manager", rdma_event_str(answer.event));
    group_ = answer.param.ud;
    attach();
    return true;
  }
  // An InfiniBand group has IPoIB's MTU, which librdmacm does not report and which is usually 2048.
  std::size_t max_datagram() const override {
    return device_.location.ethernet != 0 ? mtu_ : std::min<std::size_t>(mtu_, 2048);
  }

  std::byte* reserve() override {
    if (posted_ - completed_ == sends) drained();
    return posted_ - completed_ == sends ? nullptr : slot(receives_ + posted_ % sends);
  }
  // Here and below, a failed post or completion simply counts as a lost datagram.
  void commit(std::size_t size) override {
    ibv_sge sge{address_of(slot(receives_ + posted_ % sends)), static_cast<std::uint32_t>(size),
                arena_->mr().lkey};
    ibv_send_wr request{.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    request.wr.ud = {path_.get(), group_.qp_num, group_.qkey};
    ibv_send_wr* refused = nullptr;
    if (ibv_post_send(qp_.get(), &request, &refused) == 0) ++posted_;
  }
  bool drained() override {
    for (ibv_wc done; ibv_poll_cq(sent_.get(), 1, &done) == 1;) ++completed_;
    return completed_ == posted_;
  }

  Bytes peek() override {
    for (ibv_wc done; oldest_.empty() && ibv_poll_cq(received_.get(), 1, &done) == 1;) {
      if (done.status != IBV_WC_SUCCESS) continue;
      oldest_slot_ = done.wr_id;
      oldest_ = Bytes(slot(done.wr_id), done.byte_len).subspan(sizeof(ibv_grh));
      if (oldest_.empty()) pop();
    }
    return oldest_;
  }
  void pop() override {
    oldest_ = {};
    post_receive(oldest_slot_);
  }

 private:
  // Anybody may send to the group, and a datagram that did not fit would put the queue pair in the error
  // state. So a slot holds the port's whole MTU.
  std::size_t slot_size() const { return device_.port_mtu + cache_line; }
  std::byte* slot(std::uint64_t index) const { return arena_->data() + index * slot_size(); }

  void post_receive(std::uint64_t index) {
    ibv_sge sge{address_of(slot(index)), static_cast<std::uint32_t>(slot_size()), arena_->mr().lkey};
    ibv_recv_wr request{.wr_id = index, .sg_list = &sge, .num_sge = 1};
    ibv_recv_wr* refused = nullptr;
    ibv_post_recv(qp_.get(), &request, &refused);
  }

  void attach() {
    ibv_context* context = device_.context.get();
    ibv_pd* pd = device_.pd.get();
    arena_.emplace(pd, (receives_ + sends) * slot_size(), IBV_ACCESS_LOCAL_WRITE);
    sent_ = own(ibv_create_cq(context, sends, nullptr, nullptr, 0), "ibv_create_cq");
    received_ =
        own(ibv_create_cq(context, static_cast<int>(receives_), nullptr, nullptr, 0), "ibv_create_cq");
    ibv_qp_init_attr init_attr{
        .send_cq = sent_.get(),
        .recv_cq = received_.get(),
        .cap = {.max_send_wr = sends, .max_recv_wr = receives_, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD,
        .sq_sig_all = 1};
    qp_ = own(ibv_create_qp(pd, &init_attr), "ibv_create_qp");
    // An InfiniBand group is in the partition of the IP interface, which need not be the netmod's.
    const int pkey_index = device_.location.ethernet != 0
                               ? device_.pkey_index
                               : ibv_get_pkey_index(context, id_->port_num, id_->route.addr.addr.ibaddr.pkey);
    check_call(pkey_index >= 0, "ibv_get_pkey_index");
    ibv_qp_attr to{
        .qkey = group_.qkey, .pkey_index = static_cast<std::uint16_t>(pkey_index), .port_num = id_->port_num};
    for (const auto& [state, fields] :
         {std::pair<ibv_qp_state, int>{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
          {IBV_QPS_RTR, 0},
          {IBV_QPS_RTS, IBV_QP_SQ_PSN}}) {
      to.qp_state = state;
      check(ibv_modify_qp(qp_.get(), &to, IBV_QP_STATE | fields), "ibv_modify_qp");
    }
    for (std::uint32_t i = 0; i < receives_; ++i) post_receive(i);
    if (device_.location.ethernet != 0) group_.ah_attr.grh.traffic_class = device_.route.traffic_class;
    path_ = own(ibv_create_ah(pd, &group_.ah_attr), "ibv_create_ah");
    check(ibv_attach_mcast(qp_.get(), &group_.ah_attr.grh.dgid, group_.ah_attr.dlid), "ibv_attach_mcast");
    attached_ = true;
  }

  const Device& device_;
  const std::size_t mtu_;
  const std::uint32_t receives_;
  const std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now() + longest_join;
  RdmaCmOwned<rdma_event_channel> events_;
  RdmaCmOwned<rdma_cm_id> id_;  // Destroying it leaves the group.
  Descriptor socket_;
  rdma_ud_param group_{};
  std::optional<RegisteredArena> arena_;
  Owned<ibv_ah> path_;
  Owned<ibv_cq> sent_, received_;
  Owned<ibv_qp> qp_;
  bool attached_ = false;
  std::uint64_t posted_ = 0, completed_ = 0, oldest_slot_ = 0;
  Bytes oldest_;
};

}  // namespace

std::unique_ptr<Multicast> join_group(const Device& device, std::uint64_t choice) {
  return std::make_unique<UdMulticast>(device, group_address(choice));
}

}  // namespace vb::netmod::verbs

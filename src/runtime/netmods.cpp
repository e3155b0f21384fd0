#include "runtime/netmods.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/setting.hpp"
#include "base/text.hpp"
#include "runtime/bootstrap/namespaces.hpp"

namespace vb::runtime {
namespace {

using netmod::Peer;

TextSetting netmods{Category::runtime, "netmod", "shm,verbs,ucx", "a list of shm, verbs and ucx",
                    "The netmods that may be used. Without shm, every rank counts as a node of its own."};
TextSetting node_split{
    Category::runtime, "node_split", "", "a list of labels, such as 0,0,1",
    "Cuts each node into parts that count as nodes, joined by verbs if there is a device, or "
    "by UCX if VERBENA_NETMOD is shm,ucx. A node's ranks take the labels in turn."};

// What a rank has for reaching other nodes, besides the link layers that verbs names.
constexpr const char* only_ucx = "ucx";
constexpr const char* only_shm = "shm";  // Its other nodes are parts of this host.
constexpr std::array fabrics{netmod::infiniband, netmod::roce, only_ucx, only_shm};

}  // namespace

Netmods::Netmods(Directory& directory) : parts(split(node_split.get())), directory_(directory) {
  std::string listed = lower(netmods.get());
  std::ranges::replace(listed, ' ', ',');
  allowed_ = split(listed);
  for (const std::string& name : allowed_) {
    if (name != "shm" && name != "verbs" && name != "ucx") {
      throw_setup_error("VERBENA_NETMOD names \"{}\"; set it to {}", name, netmods.accepted_text());
    }
  }
  use_shm = allows("shm");
  card_.job_nonce = std::to_string(random_number());
  card_.layout = std::to_string(std::hash<std::string>{}(use_shm ? join(parts) : "apart"));
}

bool Netmods::allows(std::string_view name) const { return std::ranges::count(allowed_, name) > 0; }

void Netmods::open(netmod::Job job) {
  job_ = std::move(job);
  const bool must = job_.neighbours.size() < job_.size || (!use_shm && job_.size > 1);
  const bool spans = must || !parts.empty();
  job_.address_of = [this](Peer peer) { return card_of(peer).shm; };
  shm = netmod::open_shm(job_);  // Even if it is not allowed, it carries what a rank sends to itself.
  why_not_verbs_ = fmt::format("VERBENA_NETMOD is \"{}\"", netmods.get());
  job_.address_of = [this](Peer peer) { return card_of(peer).verbs; };
  if (allows("verbs")) verbs = netmod::open_verbs(job_, spans, why_not_verbs_);
  if (must && !verbs && !allows("ucx")) {
    throw_setup_error(
        "this job needs verbs to reach {}, but {}; provide an RDMA device and allow verbs, allow ucx in "
        "VERBENA_NETMOD, or run on one node and allow shm",
        use_shm ? "its other nodes" : "its other ranks", why_not_verbs_);
  }
  if (verbs) {
    card_.fabric = verbs->fabric();
  } else if (spans) {
    card_.fabric = must || (allows("ucx") && !allows("verbs")) ? only_ucx : only_shm;
  }
}

void Netmods::publish(NodeMap& nodes) {
  card_.shm = shm->address();
  if (verbs) card_.verbs = verbs->address();
  if (use_shm) prepare_node_sockets(directory_, job_.neighbours);
  directory_.publish(card_);
  const bool nodes_whole = connect_node_sockets(directory_, job_.neighbours, nodes);
  why_ucx_ = reason_for_ucx();
  // Without a reason so far, all ranks have verbs or none has.
  if (why_ucx_.empty() && !nodes_whole && !verbs) why_ucx_ = "ranks of one node cannot share memory";
  if (why_ucx_.empty()) return;
  // A rank whose settings keep it on one node would never come to the second fence.
  card_of((job_.self + 1) % job_.size);
  const std::string need = fmt::format("this job needs UCX, because {}", why_ucx_);
  if (!allows("ucx"))
    throw_setup_error("{}, but VERBENA_NETMOD is \"{}\"; add ucx to it", need, netmods.get());
  job_.address_of = [this](Peer peer) { return directory_.look_up("ucx", peer); };
  try {
    ucx = netmod::open_ucx(job_);
  } catch (const std::runtime_error& error) {
    throw_setup_error("{}, but {}", need, error.what());
  }
}

// Every rank finds a reason, or none does: either all have one kind of fabric, or each sees another kind.
std::string Netmods::reason_for_ucx() {
  if (card_.fabric.empty()) return {};
  if (card_.fabric == only_ucx) return why_not_verbs_;
  for (const std::string_view fabric : fabrics) {
    const auto rank = fabric == card_.fabric ? std::nullopt : directory_.someone_with(fabric);
    if (!rank) continue;
    if (!verbs) return why_not_verbs_;
    return fabric == only_ucx || fabric == only_shm
               ? fmt::format("rank {} has no RDMA device open", *rank)
               : fmt::format("rank {} is on {} and this one on {}", *rank, fabric, card_.fabric);
  }
  return {};
}

void Netmods::publish_ucx() { directory_.publish("ucx", ucx->address()); }

void Netmods::expect_departures() const {
  if (verbs) verbs->expect_departures();
  if (ucx) ucx->expect_departures();
}

BusinessCard Netmods::card_of(Peer peer) {
  BusinessCard theirs = peer == job_.self ? card_ : directory_.look_up(peer);
  if (theirs.layout != card_.layout) {
    abort_job("rank {} has another VERBENA_NETMOD or VERBENA_NODE_SPLIT; give all ranks the same", peer);
  }
  return theirs;
}

netmod::Netmod& Netmods::remote(Peer peer) {
  if (verbs && (!ucx || card_of(peer).fabric == card_.fabric)) return *verbs;
  return ucx ? *ucx : *shm;
}

std::string Netmods::explain(std::size_t on_node) const {
  std::string text = fmt::format("on {}, uses shm within its node of {} rank{}", host_name(), on_node,
                                 on_node == 1 ? "" : "s");
  if (verbs) {
    text +=
        fmt::format("; verbs ({}) to other nodes{}", verbs->device_text(), ucx ? " on " + card_.fabric : "");
  }
  if (ucx) {
    text += fmt::format("; ucx ({}) {}, because {}", ucx->device_text(),
                        verbs ? "to the rest and for windows" : "to other nodes", why_ucx_);
  } else if (!verbs) {
    text += card_.fabric.empty() ? "; no network, because the job has no other node"
                                 : "; shm to the other parts of its host too, because " + why_not_verbs_;
  }
  return text;
}

}  // namespace vb::runtime

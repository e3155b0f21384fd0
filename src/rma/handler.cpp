// The path to memory that only the target's CPU can reach. Each request is one message on the service channel
// and stands alone: a long or scattered operation is cut into pieces, each of which names its part of the
// target's layout (see layouts.hpp) or has its own short list of runs.
#include "rma/handler.hpp"

#include "base/counter.hpp"
#include "rma/device.hpp"
#include "rma/request.hpp"
#include "rma/sub_completion.hpp"
#include "rma/target.hpp"
#include "runtime/fault/faults.hpp"

#include <deque>
#include <map>

namespace vb::rma {
namespace {

using netmod::Post;
using runtime::Message;

Counter requests_sent{Category::rma, "rma_handler_requests",
                      "One-sided requests that needed the target's CPU."};
Counter layouts_sent{Category::rma, "rma_layouts_sent",
                     "Layouts of irregular datatypes that were sent to a target, which keeps them."};

// Up to so many runs cost less to list than their layout costs to rebuild.
constexpr std::size_t most_listed_runs = 16;

// A target queues the replies that do not fit, so origins bound what they ask for. `reply_bytes_due` is the
// sum, over the replies that have not arrived, of their size and the overhead. The service channel's lock
// guards it.
constexpr std::size_t most_reply_bytes = std::size_t{1} << 20, reply_overhead = 256;
constinit std::size_t reply_bytes_due = 0;

// With fault tolerance, the replies that each target owes, in their order. The same lock guards it.
struct DueReply {
  Completion* completion;
  std::size_t bytes;
};
auto& due_replies = *new std::map<netmod::Peer, std::deque<DueReply>>;

void count_off_reply(netmod::Peer from, Bytes payload) {
  VB_ASSERT(reply_bytes_due >= payload.size() + reply_overhead);
  reply_bytes_due -= payload.size() + reply_overhead;
  if (runtime::tolerates_faults()) due_replies[from].pop_front();
}

const runtime::OnServiceFailure replies_observer([](runtime::Channel& /*channel*/, netmod::Peer peer) {
  const auto owed = due_replies.extract(peer);
  for (const auto& [completion, bytes] : owed ? owed.mapped() : std::deque<DueReply>()) {
    reply_bytes_due -= bytes;
    completion->finish(netmod::Status::failed);
  }
});

void on_reply(runtime::Channel& channel, netmod::Peer from, ReplyAddress reply, Bytes payload) {
  channel.assert_guarded();
  count_off_reply(from, payload);
  copy_bytes(reply.data, payload.data(), payload.size());
  reply.completion->finish();
}

void on_failure(runtime::Channel& /*channel*/, netmod::Peer from, ReplyAddress reply, Bytes payload) {
  count_off_reply(from, payload);
  memory::DeviceError::record(
      fmt::format("the target, process {}, could not reach its window on its GPU; see its warning", from));
  reply.completion->finish(netmod::Status::device_failed);
}

const runtime::OnMessage<on_failure> failure_handler{Message::rma_failure};
const runtime::OnMessage<on_reply> reply_handler{Message::rma_reply};

// Sends one request. `size` is the number of bytes that `place` covers.
void send(Target& target, Request request, Bytes place, std::size_t size, const Buffer& operands,
          const std::byte* expected, ReplyAddress reply) {
  request.place_size = static_cast<std::uint16_t>(place.size());
  request.from_twin = target.all.mechanism.is_twin;
  request.compares = expected != nullptr;
  request.control = target.bounds.control.address;
  const std::size_t head = sizeof(Request) + place.size();
  const std::size_t length = head + operands.size + (request.compares ? size : 0);
  runtime::VirtualConnection& vc = target.route.vc();
  target.post([&] {
    const bool wants_reply = reply.completion != nullptr;
    if (wants_reply && reply_bytes_due >= most_reply_bytes) return vc.endpoint.refusal();
    // Replies that wait in the VC's backlog go first.
    std::byte* room = vc.idle() ? vc.endpoint.reserve(length) : nullptr;
    if (room == nullptr) return vc.endpoint.refusal();
    std::memcpy(room, &request, sizeof(Request));
    copy_bytes(room + sizeof(Request), place.data(), place.size());
    operands.pack(0, operands.size, room + head);
    if (request.compares) copy_bytes(room + head + size, expected, size);
    if (!vc.commit(Message::rma_request, reply, length)) return Post::failed;

    requests_sent.add_on(runtime::Channel::service_index);
    target.ordering().record_request(wants_reply);
    if (wants_reply) {
      ++reply.completion->pending;
      const std::size_t bytes = (reply.data != nullptr ? size : 0) + reply_overhead;
      reply_bytes_due += bytes;
      if (runtime::tolerates_faults()) due_replies[vc.peer].push_back({reply.completion, bytes});
    }
    return Post::done;
  });
}

// Returns the id under which the target keeps the layout, or 0 if it has no room or has failed. First the
// target releases the `evicted` ones.
std::uint64_t send_layout(Target& target, Description description, std::span<const std::uint64_t> evicted) {
  const auto tell = [&](Request::Action action, std::uint64_t operand, ReplyAddress reply) {
    const iovec word{nullptr, sizeof operand};
    send(target, {action}, bytes_of(word), sizeof operand, Buffer::raw(&operand, sizeof operand), nullptr,
         reply);
  };
  const auto ask = [&](Request::Action action, std::uint64_t operand) {
    std::uint64_t result = 0;
    // A failure stays in the target's status, where the operation that needs the layout finds it.
    std::ignore = target.await_status([&](Completion& answer) {
      tell(action, operand, {&answer, reinterpret_cast<std::byte*>(&result)});
    });
    return result;
  };
  for (const std::uint64_t id : evicted) tell(Request::Action::release_layout, id, {});
  const std::uint64_t room = ask(Request::Action::reserve_layout, description.size());
  if (room == 0) return 0;
  handler_path.put(target, Buffer::raw(description.data(), description.size_bytes()),
                   {Buffer::raw(memory_at(room), description.size_bytes()), 0}, target.completion());
  layouts_sent.add();
  return ask(Request::Action::keep_layout, room);
}

// Fills in the layout of `place`, and returns how many bytes of `at` to send, or 0 if runs are to be listed.
// The caller holds `lease` until it has sent its last piece.
std::size_t place_by_layout(Target& target, const Buffer& place, Placement& at, SentLayouts::Lease& lease) {
  if (place.contiguous() || place.size <= most_listed_runs * place.mean_run()) return 0;
  at.base = Buffer::offset(place.base, place.type->origin);
  at.kept = nullptr;
  if (const Description words = describe(*place.type, at.description); !words.empty())
    return placement_head + words.size_bytes();
  lease =
      target.all.sent_layouts.use(target.rank, *place.type, std::bind_front(send_layout, std::ref(target)));
  at.kept = reinterpret_cast<const dtype::Datatype*>(memory_at(lease.id));
  return lease.id != 0 ? placement_head : 0;
}

// Sends `request` for each piece of `place`. `operands` and `old` are as long as it is, or empty. If it
// `confirms`, the last piece is answered even if it fetches nothing.
void send_pieces(Target& target, Request request, const Buffer& place, std::size_t unit,
                 const Buffer& operands, const std::byte* expected, const Buffer& old, Completion& completion,
                 bool confirms = false) {
  if (operands.kind != nullptr || old.kind != nullptr) [[unlikely]] {
    return through_host(
        target, place, unit, operands, old, completion,
        [&](const Buffer& piece, const Buffer& given, const Buffer& fetched, Completion& part) {
          send_pieces(target, request, piece, unit, given, expected, fetched, part, confirms);
        });
  }
  const std::size_t most = target.route.vc().max_payload() - sizeof(Request);
  Placement at;
  SentLayouts::Lease lease;
  const std::size_t placement_size = place_by_layout(target, place, at, lease);
  request.has_layout = placement_size != 0;
  const auto send_piece = [&](std::size_t from, std::size_t size, Bytes where) {
    const Buffer piece = operands.size != 0 ? operands.slice(from, size) : Buffer{};
    Completion* const confirmed = confirms && from + size == place.size ? &completion : nullptr;
    if (old.size == 0) return send(target, request, where, size, piece, expected, {confirmed, nullptr});
    fetch_into(target, old.slice(from, size), completion, [&](std::byte* data, Completion& fetched) {
      send(target, request, where, size, piece, expected, {&fetched, data});
    });
  };
  if (request.has_layout) {
    for (std::size_t from = 0; from < place.size; from += at.size) {
      at.first = place.first + from;
      at.size = std::min(place.size - from, (most - placement_size) / unit * unit);
      send_piece(from, at.size, bytes_of(at).first(placement_size));
    }
    return;
  }
  // A list of runs takes half of a small message at most.
  const std::size_t run_limit = place.contiguous() ? 1 : std::min(max_runs, most / 2 / sizeof(iovec));
  for_each_piece(
      place, most - run_limit * sizeof(iovec), unit,
      [&](std::size_t from, std::size_t size, Runs runs) { send_piece(from, size, std::as_bytes(runs)); },
      run_limit);
}

void send_accumulate(Target& target, const Update& update, const Buffer& place, Completion& completion,
                     bool confirms) {
  const AccOp& acc_op = update.acc_op;
  const Request request{.action = Request::Action::accumulate,
                        .operation = acc_op.operation,
                        .by_lock = target.all.mechanism.by_lock,
                        .type = portable_code(*acc_op.type)};
  send_pieces(target, request, place, acc_op.width(), update.operands, acc_op.expected, update.old,
              completion, confirms);
}

void update_word(Target& target, Word word, Operation operation, std::uint64_t operand,
                 const std::uint64_t* expected, std::uint64_t* old, Completion& completion) {
  const Request request{.action = Request::Action::accumulate,
                        .operation = operation,
                        .type = portable_code(dtype::predefined(MPI_UINT64_T))};
  const iovec run{memory_at(target.route.remote_word(word).address), sizeof operand};
  send(target, request, bytes_of(run), sizeof operand, Buffer::raw(&operand, sizeof operand),
       reinterpret_cast<const std::byte*>(expected), {&completion, reinterpret_cast<std::byte*>(old)});
}

class Handler final : public Path {
  void put(Target& target, const Buffer& from, const TargetBuffer& to,
           Completion& completion) const override {
    send_pieces(target, {Request::Action::put}, to.data, 1, from, nullptr, {}, completion);
  }

  void get(Target& target, const Buffer& to, const TargetBuffer& from,
           Completion& completion) const override {
    send_pieces(target, {Request::Action::get}, from.data, 1, {}, nullptr, to, completion);
  }

  void accumulate(Target& target, const Update& update, const TargetBuffer& place,
                  Completion& completion) const override {
    send_accumulate(target, update, place.data, completion, false);
  }

  void fetch_add(Target& target, Word word, std::uint64_t add, std::uint64_t* old,
                 Completion& completion) const override {
    update_word(target, word, Operation::sum, add, nullptr, old, completion);
  }

  void compare_swap(Target& target, Word word, std::uint64_t expected, std::uint64_t desired,
                    std::uint64_t* old, Completion& completion) const override {
    update_word(target, word, Operation::replace, desired, &expected, old, completion);
  }

  void flush(Target& target) const override {
    if (const Guard guard = target.channel.guard(); !target.ordering().has_unconfirmed_request()) return;
    confirm_requests(target, target.completion());
  }
};

constexpr Handler handler;

}  // namespace

constinit const Path& handler_path = handler;

void confirm_requests(Target& target, Completion& completion) {
  send(target, {Request::Action::get}, {}, 0, {}, nullptr, {&completion, nullptr});
}

void accumulate_confirmed(Target& target, const Update& update, const Buffer& place, Completion& completion) {
  send_accumulate(target, update, place, completion, true);
}

}  // namespace vb::rma

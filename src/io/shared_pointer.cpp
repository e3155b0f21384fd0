// The shared file pointer and the ticket lock: words in rank 0's memory, to which the others add by messages.
#include <numeric>
#include <thread>
#include <vector>

#include "coll/collectives.hpp"
#include "io/file.hpp"
#include "pt2pt/request.hpp"
#include "runtime/fault/faults.hpp"
#include "runtime/progress.hpp"
#include "runtime/runtime.hpp"
#include "runtime/stuck.hpp"

namespace vb::io {
namespace {

using runtime::Channel;
using runtime::Message;

struct FetchAddRequest {
  std::atomic<Count>* pointer;
  Count amount;
};
struct FetchAddReply {
  std::atomic<Count>* place;
  Count before;
};
constexpr Count unanswered = -1;

void on_request(Channel& channel, runtime::Peer from, FetchAddRequest request, Bytes place) {
  channel.vc(from).send(Message::file_answer, FetchAddReply{load<std::atomic<Count>*>(place.data()),
                                                            request.pointer->fetch_add(request.amount)});
}
void on_reply(Channel& /*channel*/, runtime::Peer /*from*/, FetchAddReply reply, Bytes /*none*/) {
  *reply.place = reply.before;
}
const runtime::OnMessage<on_request> request_handler(Message::file_question);
const runtime::OnMessage<on_reply> reply_handler(Message::file_answer);

}  // namespace

Count File::fetch_add(SharedWord word, Count amount) {
  if (comm->rank == 0) return shared_[word].fetch_add(amount);
  std::atomic<Count> before{unanswered};
  const runtime::ServiceUser answered_here;
  Channel& channel = runtime::service_channel();
  {
    const Guard guard = channel.guard();
    channel.vc((*comm->group)[0])
        .send(Message::file_question,
              FetchAddRequest{reinterpret_cast<std::atomic<Count>*>(shared_address_) + word, amount},
              bytes_of(&before));
  }
  runtime::wait_until(*comm->channel, [&] {
    if (before != unanswered || comm->fault == netmod::Status::ok) return before != unanswered;
    const Guard guard = channel.guard();
    return channel.settled_failures().contains((*comm->group)[0]);
  });
  if (before == unanswered) Channel::throw_for(netmod::Status::failed);
  return before;
}

void File::set_shared(Count etypes) {
  together([&] { shared_[shared_pointer] = etypes; });
}

Count File::advance_shared_in_order(Count etypes) {
  std::vector<Count> each(comm->size());
  pt2pt::run_task(*comm->channel, coll::allgather(*comm, &etypes, each.data(), sizeof etypes));
  Count first = comm->rank == 0 ? advance_shared(std::reduce(each.begin(), each.end())) : 0;
  pt2pt::run_task(*comm->channel, coll::bcast(*comm, &first, sizeof first, 0));
  return std::reduce(each.begin(), each.begin() + comm->rank, first);
}

// The dead may hold a ticket, so after any failure the queue is given up.
File::TicketLock::TicketLock(File& file) : file_(file) {
  const auto check_members = [&] {
    if (file.comm->fault != netmod::Status::ok) Channel::throw_for(file.comm->fault);
  };
  const Count ticket = file.fetch_add(next_ticket, 1);
  if (file.comm->rank == 0) {
    runtime::wait_until(*file.comm->channel,
                        [&] { return file.shared_[now_serving] == ticket || (check_members(), false); });
    return;
  }
  // A rank asks less often the longer the queue before it, so that rank 0 is not flooded.
  const auto since = std::chrono::steady_clock::now();
  for (Count ahead = 0; (ahead = ticket - file.fetch_add(now_serving, 0)) != 0;) {
    check_members();
    std::this_thread::sleep_for(ahead * std::chrono::microseconds(20));
    runtime::report_if_stuck(since, std::chrono::steady_clock::now());
  }
}

File::TicketLock::~TicketLock() {
  try {
    file_.fetch_add(now_serving, 1);
  } catch (const Error&) {
    return;  // Rank 0 has failed, and the queue with it.
  }
}

}  // namespace vb::io

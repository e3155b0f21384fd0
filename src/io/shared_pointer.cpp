// The shared file pointer and the ticket lock: words in rank 0's memory, to which the others add by messages.
#include <thread>

#include "io/file.hpp"
#include "runtime/progress.hpp"
#include "runtime/runtime.hpp"

namespace vb::io {
namespace {

using runtime::Channel;
using runtime::Message;

struct Question {
  std::atomic<Count>* pointer;
  Count amount;
};
struct Answer {
  std::atomic<Count>* place;
  Count before;
};
constexpr Count unanswered = -1;

void on_question(Channel& channel, runtime::Peer from, Question question, Bytes place) {
  channel.vc(from).send(Message::file_answer, Answer{load<std::atomic<Count>*>(place.data()),
                                                     question.pointer->fetch_add(question.amount)});
}
void on_answer(Channel& /*channel*/, runtime::Peer /*from*/, Answer answer, Bytes /*none*/) {
  *answer.place = answer.before;
}
const runtime::OnMessage<on_question> question_handler(Message::file_question);
const runtime::OnMessage<on_answer> answer_handler(Message::file_answer);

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
              Question{reinterpret_cast<std::atomic<Count>*>(shared_address_) + word, amount},
              bytes_of(&before));
  }
  runtime::wait_until(*comm->channel, [&] { return before != unanswered; });
  return before;
}

void File::set_shared(Count etypes) {
  together([&] { shared_[shared_pointer] = etypes; });
}

File::TicketLock::TicketLock(File& file) : file_(file) {
  const Count ticket = file.fetch_add(next_ticket, 1);
  if (file.comm->rank == 0) {
    runtime::wait_until(*file.comm->channel, [&] { return file.shared_[now_serving] == ticket; });
    return;
  }
  // A rank asks less often the longer the queue before it, so that rank 0 is not flooded.
  for (Count ahead = 0; (ahead = ticket - file.fetch_add(now_serving, 0)) != 0;)
    std::this_thread::sleep_for(ahead * std::chrono::microseconds(20));
}

}  // namespace vb::io

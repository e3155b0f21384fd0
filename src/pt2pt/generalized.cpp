#include "pt2pt/generalized.hpp"

#include <mutex>
#include <set>

#include "base/error.hpp"
#include "runtime/hooks.hpp"
#include "runtime/runtime.hpp"

namespace vb::pt2pt {
namespace {

// MPI's own progress stops while a wait callback runs.
constexpr double longest_wait_seconds = 0.001;

void check(int code, const char* callback) {
  if (code != MPI_SUCCESS)
    throw_mpi_error(code, "a generalized request's {} callback failed; see that code", callback);
}

class Generalized;

// The unfinished requests that have a poll callback.
struct Polled {
  std::mutex mutex;
  std::set<Generalized*> requests;
  static Polled& all() {
    static Polled& polled = *new Polled;
    return polled;
  }
};

// Counted references keep it alive: one for the user's handle, and one for each thread in its callbacks.
class Generalized final : public Request {
 public:
  explicit Generalized(GeneralizedCallbacks callbacks)
      : Request(&runtime::channel(1)), user_(std::move(callbacks)) {
    retain();
    driven = user_.poll || user_.wait;
    if (!user_.poll) return;
    const std::lock_guard lock(Polled::all().mutex);
    Polled::all().requests.insert(this);
    runtime::hooks.poll_generalized_requests = poll_all;
  }

  void finish() {
    if (finished_.exchange(true))
      throw_mpi_error(MPI_ERR_REQUEST, "the request is complete already; complete it once");
    const Ref<Generalized> self(this);
    if (user_.poll) {
      const std::lock_guard lock(Polled::all().mutex);
      Polled::all().requests.erase(this);
      if (Polled::all().requests.empty()) runtime::hooks.poll_generalized_requests = nullptr;
    }
    complete();
    channel->interrupt_sleep();
    release_once();
  }

  void drive(bool may_block) override {
    const Ref<Generalized> self(this);
    if (driving_.exchange(true)) return;  // Another thread is at it, or the callback has called MPI.
    MPI_Status ignored{};
    int code = MPI_SUCCESS;
    if (!finished_ && may_block && user_.wait) {
      code = user_.wait(longest_wait_seconds, ignored);
    } else if (!finished_ && user_.poll) {
      code = user_.poll(ignored);
    }
    driving_ = false;
    // This may be inside an unrelated call, so the failure waits for whoever completes the request.
    if (code != MPI_SUCCESS) failure_ = code;
    if (code != MPI_SUCCESS && !finished_) finish();
  }

  void query() override {
    MPI_Status filled{};
    Status().store(&filled);
    const int code = user_.query ? user_.query(filled) : MPI_SUCCESS;
    status = Status::from(filled);
    status.error = failure_ != MPI_SUCCESS ? failure_.load() : code;
  }
  void cancel() override { check(user_.cancel ? user_.cancel(done()) : MPI_SUCCESS, "cancel"); }
  void retire() override { release_once(); }
  void abandon() override { release_once(); }
  std::string explain() const override { return "a generalized request's callback failed; see that code"; }

 private:
  // The free callback runs once the request is both complete and given up, in either order.
  void release_once() {
    if (--pending_releases_ > 0) return;
    const int code = user_.free ? user_.free() : MPI_SUCCESS;
    release();
    check(code, "free");
  }

  static bool poll_all() {
    std::vector<Ref<Generalized>> requests;
    {
      const std::lock_guard lock(Polled::all().mutex);
      requests.assign(Polled::all().requests.begin(), Polled::all().requests.end());
    }
    bool progressed = false;
    for (const auto& request : requests) {
      try {
        request->drive(false);
      } catch (const Error& error) {
        warn("{}", error.what());  // The request was freed, so there is nobody to tell.
      }
      progressed |= request->done();
    }
    return progressed;
  }

  const GeneralizedCallbacks user_;
  std::atomic<int> pending_releases_{2};
  std::atomic<int> failure_{MPI_SUCCESS};
  std::atomic<bool> finished_{false}, driving_{false};
};

}  // namespace

Request& start_generalized(GeneralizedCallbacks callbacks) {
  if (!runtime::running())
    throw_mpi_error(MPI_ERR_OTHER, "MPI is not initialized; call MPI_Init or MPI_Session_init first");
  return *new Generalized(std::move(callbacks));
}

void complete_generalized(Request& request) {
  auto* generalized = dynamic_cast<Generalized*>(&request);
  if (generalized == nullptr)
    throw_mpi_error(MPI_ERR_REQUEST, "the request is not generalized; pass one from MPI_Grequest_start");
  generalized->finish();
}

}  // namespace vb::pt2pt

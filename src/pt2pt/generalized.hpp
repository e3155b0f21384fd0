// Generalized requests: operations that the user's code carries out.
#pragma once

#include <functional>

#include "pt2pt/request.hpp"

namespace vb::pt2pt {

// The user's functions, each wrapped by its binding and returning an error code. Any may be empty.
struct GeneralizedCallbacks {
  std::function<int(MPI_Status&)> query;
  std::function<int()> free;
  std::function<int(bool complete)> cancel;
  std::function<int(MPI_Status&)> poll;  // Called by every thread that makes progress, one at a time.
  std::function<int(double seconds, MPI_Status&)> wait;
};

Request& start_generalized(GeneralizedCallbacks callbacks);
void complete_generalized(Request& request);

}  // namespace vb::pt2pt

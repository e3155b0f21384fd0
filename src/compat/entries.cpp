// The C procedures of a foreign ABI. Each converts its arguments and calls Verbena's.
#include <unistd.h>

#include <cstdio>
#include <mutex>
#include <set>

#include "api/fortran.hpp"
#include "compat/callbacks.hpp"
#include "compat/constants.hpp"

namespace vb::compat {
namespace {

// A program that is linked to the other ABI's library would run on that one as a job of one rank, and a
// library that it loads later would hand us values that we cannot read.
[[gnu::constructor]] void refuse_other_abi() {
  for (const char* library : other_libraries) {
    if (dlopen(library, RTLD_LAZY | RTLD_NOLOAD) == nullptr) continue;
    std::fprintf(stderr, "%s: %s needs %s, which this layer does not stand for; run it with %s\n", command,
                 program_invocation_name, library, other_command);
    _exit(1);
  }
}

int converted(int key, int value) {
  if (key == MPI_HOST || key == MPI_IO) return theirs<Rank>(value);
  if (key == MPI_LASTUSEDCODE) return theirs<Code>(value);
  return key == MPI_WIN_MODEL ? theirs<Model>(value) : theirs<Flavor>(value);
}

// Converts the value of a predefined attribute. Fortran gets the value itself, and C a pointer that must stay
// valid.
void convert_attribute(int their_key, void* place) {
  const int key = ours<Keys>(their_key);
  if (key != MPI_HOST && key != MPI_IO && key != MPI_LASTUSEDCODE && key != MPI_WIN_MODEL &&
      key != MPI_WIN_CREATE_FLAVOR)
    return;
  if (place == &MPIX_F_attribute) {
    MPIX_F_attribute = converted(key, static_cast<int>(MPIX_F_attribute));
    return;
  }
  static auto& values = *new std::set<int>;
  static constinit std::mutex mutex;
  const std::lock_guard lock(mutex);
  const int*& value = *static_cast<const int**>(place);
  value = &*values.insert(converted(key, *value)).first;
}

// In the contents of a subarray or darray type, the last integer is the order; a darray also has
// distributions and their arguments.
void convert_contents(TheirHandle type, int* integers) {
  MPI_Count count = 0, other = 0;
  int combiner = 0;
  native.MPI_Type_get_envelope_c(ours<Types>(type), &count, &other, &other, &other, &combiner);
  if (combiner != MPI_COMBINER_SUBARRAY && combiner != MPI_COMBINER_DARRAY) return;
  int* order = integers + count - 1;
  *order = theirs<Order>(*order);
  const std::ptrdiff_t dimensions = combiner == MPI_COMBINER_DARRAY ? integers[2] : 0;
  std::transform(order - 3 * dimensions, order - 2 * dimensions, order - 3 * dimensions,
                 theirs<Distribution>);
  std::transform(order - 2 * dimensions, order - dimensions, order - 2 * dimensions, theirs<Darg>);
}

void convert_detached(void* place) {
  void*& buffer = *static_cast<void**>(place);
  buffer = theirs<Address>(buffer);
}

// Removes the hints whose keys would not fit where the program reads them.
void drop_long_keys(TheirHandle made) {
  MPI_Info info = ours<Handles<MPI_Info, Info>>(made);
  std::array<char, MPI_MAX_INFO_KEY> key{};
  int count = 0;
  native.MPI_Info_get_nkeys(info, &count);
  while (count-- > 0) {
    native.MPI_Info_get_nthkey(info, count, key.data());
    if (std::strlen(key.data()) >= their_key_limit) native.MPI_Info_delete(info, key.data());
  }
}

// Their value, in a variable of the standard ABI's type.
template <class Family>
Ours<Family> disguised(Ours<Family> standard) {
  return (Ours<Family>)Family::theirs((Count)standard);
}
using Ops = Handles<MPI_Op, Op>;

}  // namespace

#pragma GCC visibility push(default)
extern "C" const Constants MPIX_Layer_constants{
    .world = disguised<Comms>(MPI_COMM_WORLD),
    .uint64 = disguised<Types>(MPI_UINT64_T),
    .sum = disguised<Ops>(MPI_SUM),
    .min = disguised<Ops>(MPI_MIN),
    .max = disguised<Ops>(MPI_MAX),
    .in_place = disguised<Address>(MPI_IN_PLACE),
    .all_handles = disguised<PvarHandle>(MPI_T_PVAR_ALL_HANDLES),
    .proc_null = disguised<Rank>(MPI_PROC_NULL),
    .thread_multiple = disguised<ThreadLevel>(MPI_THREAD_MULTIPLE),
    .level = disguised<PvarClass>(MPI_T_PVAR_CLASS_LEVEL),
    .high_water_mark = disguised<PvarClass>(MPI_T_PVAR_CLASS_HIGHWATERMARK),
    .cart = disguised<Topology>(MPI_CART),
    .graph = disguised<Topology>(MPI_GRAPH),
    .dist_graph = disguised<Topology>(MPI_DIST_GRAPH),
    .handle_size = sizeof(TheirHandle)};

#include "entries.inc"
#pragma GCC visibility pop

}  // namespace vb::compat

// The C procedures of MPICH's ABI. Each converts its arguments and calls Verbena's.
#include <dlfcn.h>

#include <mutex>
#include <set>

#include "api/fortran.hpp"
#include "mpich_abi/callbacks.hpp"
#include "mpich_abi/layer.hpp"

struct MPIX_Iov;
#include "entries/extension_callbacks.inc"

namespace vb::mpich {
namespace {

void* const library = dlopen("libmpi_abi.so.1", RTLD_NOW | RTLD_NOLOAD);

struct Symbol {
  const char* name;
  template <class Function>
  operator Function*() const {  // NOLINT(google-explicit-constructor)
    return reinterpret_cast<Function*>(dlsym(library, name));
  }
};

const struct Native {
#include "entries/mpich_native.inc"
} native{};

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
void convert_contents(int type, int* integers) {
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
  buffer = reinterpret_cast<void*>(Address::theirs(reinterpret_cast<Count>(buffer)));
}

}  // namespace

#pragma GCC visibility push(default)
#include "entries/mpich_entries.inc"
#pragma GCC visibility pop

}  // namespace vb::mpich

// Each of Verbena's libraries holds a hidden copy of libstdc++ and libgcc, so that a program loads its own.
// An exception from the program's error handler or callback still crosses our frames, whose personality
// routine must then read the state of the unwinder that threw. So the linker redirects every call of the
// functions below to this file (cmake/library.cmake), which forwards it to the program's unwinder if there
// was one when this library was loaded.
//
// Our own exceptions must not cross the C library's frames, as in std::call_once, since those use a libgcc
// that may not be initialized.
#include <dlfcn.h>
#include <unwind.h>

#include <cstdint>

namespace {

// None of these takes more than three arguments, and all are integers or pointers.
using Word = std::uintptr_t;
using Function = Word(Word, Word, Word);

// Runs before any constructor that could throw.
constexpr int first = 101;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
#define FORWARD(name)                                                                            \
  extern "C" Function __real_##name;                                                             \
  static Function* chosen##name = __real_##name;                                                 \
  extern "C" Word __wrap_##name(Word a, Word b, Word c) { return chosen##name(a, b, c); }        \
  [[gnu::constructor(first)]] static void choose##name() {                                       \
    if (void* own = dlsym(RTLD_DEFAULT, #name)) chosen##name = reinterpret_cast<Function*>(own); \
  }

FORWARD(_Unwind_Backtrace)
FORWARD(_Unwind_DeleteException)
FORWARD(_Unwind_GetDataRelBase)
FORWARD(_Unwind_GetIPInfo)
FORWARD(_Unwind_GetLanguageSpecificData)
FORWARD(_Unwind_GetRegionStart)
FORWARD(_Unwind_GetTextRelBase)
FORWARD(_Unwind_RaiseException)
FORWARD(_Unwind_Resume)
FORWARD(_Unwind_Resume_or_Rethrow)
FORWARD(_Unwind_SetGR)
FORWARD(_Unwind_SetIP)
// Sharing the count of uncaught exceptions keeps the program's count right after we have caught one of its
// exceptions.
FORWARD(__cxa_get_globals)
FORWARD(__cxa_get_globals_fast)
// NOLINTEND(bugprone-reserved-identifier)

// A program may load libgcc later, or hide a copy too. GCC's unwinders can read each other's state, but each
// aborts in _Unwind_SetGR until it has walked a stack once, and so learnt the sizes of the registers.
[[gnu::constructor(first + 1)]] static void prepare_unwinder() {
  _Unwind_Backtrace([](_Unwind_Context* /*context*/, void* /*state*/) { return _URC_END_OF_STACK; }, nullptr);
  dlerror();  // A name that was not found above is no error of the program's.
}

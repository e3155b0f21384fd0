// The objects of static duration in Verbena's libraries are never destroyed. An exit handler that the program
// registered before it loaded us runs after their destructors would, and may still call MPI. The linker sends
// the registration of each destructor here (cmake/library.cmake). That includes atexit, so a handler of our
// own is registered with on_exit.

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" int __wrap___cxa_atexit(void (* /*destructor*/)(void*), void* /*object*/, void* /*library*/) {
  return 0;
}

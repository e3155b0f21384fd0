/* Runs the `main` of a module, and then makes a redirected call after the module and MPI are closed. */
#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>

int main(int argc, char** argv) {
  void* module = argc == 2 ? dlopen(argv[1], RTLD_LAZY | RTLD_LOCAL) : NULL;
  if (module == NULL) return fprintf(stderr, "usage: load_module MODULE: %s\n", dlerror());
  int (*run)(void);
  *(void**)&run = dlsym(module, "main");
  const int failures = run();
  dlclose(module);
  return failures + (madvise(NULL, 0, MADV_DONTNEED) != 0);
}

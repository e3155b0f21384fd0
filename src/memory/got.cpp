#include "memory/got.hpp"

#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "memory/map.hpp"

namespace vb::memory {
namespace {

template <class T>
T* pointer_to(std::uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info) : base_(info.dlpi_addr) {
    for (const Elf64_Phdr& header : std::span(info.dlpi_phdr, info.dlpi_phnum)) {
      const Pages bytes{base_ + header.p_vaddr, base_ + header.p_vaddr + header.p_memsz};
      if (header.p_type == PT_LOAD) image_ = {std::min(image_.start, bytes.start), bytes.end};
      if (header.p_type == PT_GNU_RELRO)
        relro_ = {bytes.start, Pages::around(pointer_to<void>(bytes.end), 0).start};
      if (header.p_type != PT_DYNAMIC) continue;
      for (const auto* entry = pointer_to<Elf64_Dyn>(bytes.start); entry->d_tag != DT_NULL; ++entry) {
        if (entry->d_tag < DT_NUM) dynamic_[entry->d_tag] = entry->d_un.d_val;
      }
    }
  }

  void redirect(std::span<const Redirection> redirections) const {
    for (const auto& [place, size] : {std::pair{DT_JMPREL, DT_PLTRELSZ}, std::pair{DT_RELA, DT_RELASZ}}) {
      for (const Elf64_Rela& relocation :
           std::span(table<Elf64_Rela>(place), dynamic_[size] / sizeof(Elf64_Rela))) {
        const Elf64_Sym& symbol = table<Elf64_Sym>(DT_SYMTAB)[ELF64_R_SYM(relocation.r_info)];
        // With a value, the symbol is defined here, or this object's stub stands for it in the whole process.
        if (symbol.st_name == 0 || symbol.st_value != 0) continue;
        for (const Redirection& redirection : redirections) {
          if (std::strcmp(table<char>(DT_STRTAB) + symbol.st_name, redirection.name) == 0)
            rewrite(base_ + relocation.r_offset, redirection);
        }
      }
    }
  }

 private:
  // The dynamic linker adds the base to these addresses, except where the dynamic section is read-only.
  template <class T>
  const T* table(int tag) const {
    return pointer_to<T>(dynamic_[tag] < base_ ? base_ + dynamic_[tag] : dynamic_[tag]);
  }

  void rewrite(std::uintptr_t address, const Redirection& redirection) const {
    if (address % sizeof(void*) != 0) return;
    const std::atomic_ref slot(*pointer_to<void*>(address));
    const auto now = reinterpret_cast<std::uintptr_t>(slot.load());
    const bool unbound = image_.contains({now, now + 1});  // Lazy binding starts at the object's own stub.
    if (!unbound && slot.load() != redirection.original) return;
    const std::optional<Vma> vma = MemoryMap().at(address);
    if (!vma) return;
    const bool writable = (vma->protection & PROT_WRITE) != 0;
    const Pages page = Pages::around(pointer_to<void>(address), 1);
    if (!relro_.contains({address, address + 1})) {
      if (writable) slot.store(redirection.replacement);
    } else if (!writable &&  // Otherwise another thread is still loading the object, and about to protect it.
               mprotect(page.address(), page.size(), vma->protection | PROT_WRITE) == 0) {
      slot.store(redirection.replacement);
      mprotect(page.address(), page.size(), vma->protection);
    }
  }

  std::uintptr_t base_;
  Pages image_{UINTPTR_MAX, 0};
  Pages relro_{};  // Made read-only once it is relocated.
  std::array<std::uint64_t, DT_NUM> dynamic_{};
};

}  // namespace

void redirect_imports(std::span<const Redirection> redirections, std::atomic<std::uint64_t>& loads_covered) {
  struct Walk {
    std::span<const Redirection> redirections;
    std::atomic<std::uint64_t>& loads_covered;
    bool begun = false;
  } walk{redirections, loads_covered};
  // The dynamic linker admits one walk at a time, and unloads nothing meanwhile.
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* context) {
        Walk& walk = *static_cast<Walk*>(context);
        if (!std::exchange(walk.begun, true) &&
            walk.loads_covered.exchange(info->dlpi_adds) == info->dlpi_adds)
          return 1;
        LoadedObject(*info).redirect(walk.redirections);
        return 0;
      },
      &walk);
}

}  // namespace vb::memory

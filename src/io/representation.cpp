#include "io/representation.hpp"

#include <algorithm>
#include <deque>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/error.hpp"
#include "dtype/constructors.hpp"
#include "dtype/signature.hpp"
#include "mpi_types.h"

namespace vb::io {
namespace {

using dtype::Datatype;

constinit std::mutex mutex;
std::deque<Representation>& known() {
  static auto& all = *new std::deque<Representation>{
      {"native"},
      {"internal"},
      {"external32", [](const Datatype& element) { return element.external_size; }, {}, {}, true}};
  return all;
}

}  // namespace

const Representation& Representation::named(std::string_view name) {
  const std::lock_guard lock(mutex);
  const auto found = std::ranges::find(known(), name, &Representation::name);
  if (found == known().end()) {
    throw_mpi_error(MPI_ERR_UNSUPPORTED_DATAREP,
                    "datarep is \"{:.128}\"; use exactly native, internal, external32 or a name from "
                    "MPI_Register_datarep",
                    name);
  }
  return *found;
}

void Representation::add(Representation added) {
  const std::lock_guard lock(mutex);
  if (std::ranges::count(known(), added.name, &Representation::name) > 0)
    throw_mpi_error(MPI_ERR_DUP_DATAREP, "the representation \"{}\" exists already; choose another name",
                    added.name);
  known().push_back(std::move(added));
}

Count Representation::size_of(const Datatype& type) const {
  if (!element_size) return type.size;
  Count size = 0;
  each_element(type, 1, [&](const Datatype& element, Count count) {
    size = dtype::sum(size, dtype::product(count, element_size(element)));
  });
  return size;
}

// Members are rebuilt before the types that hold them, each once, and without recursion.
Ref<Datatype> Representation::type_in_file(Datatype& outermost) const {
  if (!element_size) return &outermost;
  std::unordered_map<const Datatype*, Ref<Datatype>> rebuilt;
  for (std::vector<const Datatype*> pending{&outermost}; !pending.empty();) {
    const Datatype& type = *pending.back();
    Ref<Datatype>& result = rebuilt[&type];
    if (result) {
      pending.pop_back();
    } else if (type.predefined() && type.size == 0) {  // MPI_LB or MPI_UB.
      result = const_cast<Datatype*>(&type);
    } else if (type.predefined() || type.contents->members.empty()) {
      // Like a named type, this adds no level of nesting.
      result = make<Datatype>(consecutive(dtype::predefined(MPI_BYTE), size_of(type)));
    } else {
      std::vector<Datatype*> members;
      for (const auto& member : type.contents->members) {
        const Ref<Datatype>& part = rebuilt[member.type.get()];
        part ? members.push_back(part.get()) : pending.push_back(member.type.get());
      }
      if (members.size() == type.contents->members.size()) result = remake_with(*type.contents, members);
    }
  }
  return rebuilt[&outermost];
}

Count elements_in(const Representation& representation, const Items& items, Count bytes) {
  const Count item = representation.size_of(items.type);
  if (item == 0) return 0;
  Count elements = bytes / item * items.type.elements;
  bytes %= item;
  each_element(items.type, 1, [&](const Datatype& element, Count count) {
    const Count size = representation.element_size(element);
    elements += std::clamp<Count>(bytes / size, 0, count);
    bytes -= count * size;
  });
  return elements;
}

}  // namespace vb::io

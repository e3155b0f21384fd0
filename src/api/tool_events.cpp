// The tool interface: events, their one source, and the enumeration that names their elements.
#include "api/tool_text.hpp"
#include "mpit/events.hpp"

namespace vb::api {
namespace {

using mpit::at;
using mpit::catalog;
using mpit::Instance;
using mpit::Registration;
using EventData = MessageEvent::Data;

struct EventElement {
  std::string_view name;
  MPI_Datatype datatype;
  std::size_t offset, size;
};
const std::array<EventElement, 3> elements{
    {{"source", MPI_INT, offsetof(EventData, source), sizeof(int)},
     {"tag", MPI_INT, offsetof(EventData, tag), sizeof(int)},
     {"bytes", MPI_COUNT, offsetof(EventData, bytes), sizeof(MPI_Count)}}};
const auto element_names = reinterpret_cast<MPI_T_enum>(Object::first_private_slot);

const EventElement& element(int index) {
  if (index < 0 || index >= std::ssize(elements)) mpit::reject(MPI_T_ERR_INVALID_INDEX);
  return elements[static_cast<std::size_t>(index)];
}

// No hint has a meaning here, so none is ever in use.
void no_hints(MPI_Info* info) {
  if (info != nullptr) *info = grant(*make<comm::Info>());
}

// Enumerations.

void t_enum_get_info(MPI_T_enum enumeration, int& count, Text name) {
  if (enumeration != element_names) mpit::reject(MPI_T_ERR_INVALID_HANDLE);
  count = elements.size();
  name.set("message_elements");
}

void t_enum_get_item(MPI_T_enum enumeration, int index, int& value, Text name) {
  if (enumeration != element_names) mpit::reject(MPI_T_ERR_INVALID_HANDLE);
  name.set(element(index).name);
  value = index;
}

// The source.

void check_source_index(int index) {
  if (index != 0) mpit::reject(MPI_T_ERR_INVALID_INDEX);
}

void t_source_get_num(int& count) { count = 1; }

void t_source_get_info(int index, Text name, Text description, MPI_T_source_order& order,
                       MPI_Count& ticks_per_second, MPI_Count& max_ticks, MPI_Info* info) {
  check_source_index(index);
  name.set("process");
  description.set("The threads of this process, timed by the clock of MPI_Wtime.");
  order = MPI_T_SOURCE_UNORDERED;
  ticks_per_second = 1'000'000'000;
  max_ticks = std::numeric_limits<MPI_Count>::max();
  no_hints(info);
}

void t_source_get_timestamp(int index, MPI_Count& time) {
  check_source_index(index);
  time = mpit::timestamp();
}

// Types of event.

void t_event_get_num(int& count) { count = count_of(catalog().events); }
void t_event_get_index(std::string_view name, int& index) { index = index_named(catalog().events, name); }

void t_event_get_info(int index, Text name, int& verbosity, MPI_Datatype* datatypes, MPI_Aint* displacements,
                      int& count, MPI_T_enum& enumeration, MPI_Info* info, Text description, int& bind) {
  const mpit::Event& event = at(catalog().events, index);
  name.set(event.name);
  verbosity = event.verbosity;
  for (std::size_t i = 0; i < elements.size() && std::cmp_less(i, count); ++i) {
    if (datatypes != nullptr) datatypes[i] = elements[i].datatype;
    if (displacements != nullptr) displacements[i] = static_cast<MPI_Aint>(elements[i].offset);
  }
  count = elements.size();
  enumeration = element_names;
  description.set(event.help);
  bind = MPI_T_BIND_MPI_COMM;
  no_hints(info);
}

// Registrations.

void t_event_handle_alloc(int index, void* bound, comm::Info* /*hints*/, MPI_T_event_registration& handle) {
  MessageEvent& probe = *at(catalog().events, index).probe;
  check_pointer(bound, "obj_handle");
  handle = Registration::add(probe, object<comm::Comm>(*static_cast<MPI_Comm*>(bound), "obj_handle").context);
}

void t_event_handle_free(MPI_T_event_registration handle, void* user_data,
                         MPI_T_event_free_cb_function* last_call) {
  Registration::remove(handle, last_call, user_data);
}

void t_event_handle_set_info(MPI_T_event_registration handle, comm::Info* /*hints*/) {
  Registration::of(handle);
}

void t_event_handle_get_info(MPI_T_event_registration handle, MPI_Info& info) {
  Registration::of(handle);
  no_hints(&info);
}

void t_event_register_callback(MPI_T_event_registration handle, MPI_T_cb_safety safety, comm::Info* /*hints*/,
                               void* user_data, MPI_T_event_cb_function* function) {
  Registration::of(handle)->set_callback(safety, function, user_data);
}

void t_event_callback_set_info(MPI_T_event_registration handle, MPI_T_cb_safety safety,
                               comm::Info* /*hints*/) {
  Registration::of(handle);
  Registration::rank_of(safety);
}

void t_event_callback_get_info(MPI_T_event_registration handle, MPI_T_cb_safety safety, MPI_Info& info) {
  Registration::rank_of(safety);
  t_event_handle_get_info(handle, info);
}

void t_event_set_dropped_handler(MPI_T_event_registration handle, MPI_T_event_dropped_cb_function* function) {
  Registration::of(handle)->set_dropped_handler(function);
}

// Instances.

void copy_out(MPI_T_event_instance handle, std::size_t offset, std::size_t size, void* buffer) {
  const Bytes data = bytes_of(Instance::of(handle).data);
  check_pointer(buffer, "buffer");
  std::memcpy(buffer, data.data() + offset, size);
}

void t_event_read(MPI_T_event_instance handle, int index, void* buffer) {
  const EventElement& wanted = element(index);
  copy_out(handle, wanted.offset, wanted.size, buffer);
}
void t_event_copy(MPI_T_event_instance handle, void* buffer) {
  copy_out(handle, 0, sizeof(EventData), buffer);
}
void t_event_get_timestamp(MPI_T_event_instance handle, MPI_Count& time) { time = Instance::of(handle).time; }

void t_event_get_source(MPI_T_event_instance handle, int& source) {
  Instance::of(handle);
  source = 0;
}

}  // namespace
}  // namespace vb::api

#include "entries/tool_events.inc"

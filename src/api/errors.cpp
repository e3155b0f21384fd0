// Error classes, codes and handlers.
#include "api/checks.hpp"
#include "api/error_codes.hpp"
#include "api/handle_kinds.hpp"
#include "io/file.hpp"
#include "rma/window.hpp"

namespace vb::api {
namespace {

using comm::Errhandler;
using comm::ErrorScope;

template <class T>
T known(std::optional<T> answer, int code) {
  if (!answer) throw_mpi_error(MPI_ERR_ARG, "{} is no error code; pass one that an MPI call returned", code);
  return *answer;
}

void error_class(int code, int& result) { result = known(class_of_code(code), code); }
void error_string(int code, char* text, int& length) {
  length = copy_string(known(error_text(code), code), text, MPI_MAX_ERROR_STRING);
}

void add_error_class(int& result) { result = add_user_code(std::nullopt); }
void add_error_code(int of_class, int& code) { code = add_user_code(of_class); }
void add_error_string(int code, std::string_view text) {
  if (text.size() >= MPI_MAX_ERROR_STRING) {
    throw_mpi_error(MPI_ERR_ARG, "the string has {} characters; shorten it to {}", text.size(),
                    MPI_MAX_ERROR_STRING - 1);
  }
  set_user_text(code, text);
}
void remove_error_class(int code) { remove_user_code(code, true); }
void remove_error_code(int code) { remove_user_code(code, false); }
void remove_error_string(int code) { set_user_text(code, std::nullopt); }

template <class H>
void create_errhandler(void (*function)(H*, int*, ...), MPI_Errhandler& errhandler) {
  if (function == nullptr) reject_null("the handler's function");
  const auto call_from_c = [](Errhandler::Function stored, Handle object, int code) {
    H handle = AnyHandle{object};
    reinterpret_cast<void (*)(H*, int*, ...)>(stored)(&handle, &code);
    return code;
  };
  errhandler =
      grant(*make<Errhandler>(kind_of(H{}), reinterpret_cast<Errhandler::Function>(function), call_from_c));
}

void errhandler_free(MPI_Errhandler& errhandler) { revoke<Errhandler>(errhandler, "errhandler"); }

void set_errhandler(ErrorScope& scope, Errhandler& handler) {
  handler.check_serves(scope.kind());
  scope.set_errhandler(&handler);
}

void get_errhandler(ErrorScope& scope, MPI_Errhandler& errhandler) {
  const Ref<Errhandler> handler = scope.errhandler();
  errhandler = handler ? MPI_Errhandler{grant(*handler)} : MPI_ERRORS_ARE_FATAL;
}

void call_errhandler(ErrorScope& scope, int code) {
  throw HandlerCall{scope.errhandler(),
                    &scope == &default_file_scope() ? handle_number(MPI_FILE_NULL) : scope.handle(), code,
                    fmt::format("the program called the error handler with code {}: {}", code,
                                error_text(code).value_or("no error code"))};
}

ErrorScope& file_scope(MPI_File file) {
  return file == MPI_FILE_NULL ? default_file_scope() : object<io::File>(file, "file");
}
void file_set_errhandler(MPI_File file, Errhandler& handler) { set_errhandler(file_scope(file), handler); }
void file_get_errhandler(MPI_File file, MPI_Errhandler& handler) {
  get_errhandler(file_scope(file), handler);
}
void file_call_errhandler(MPI_File file, int code) { call_errhandler(file_scope(file), code); }

}  // namespace
}  // namespace vb::api

#include "entries/errors.inc"

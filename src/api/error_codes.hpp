// Error codes, their classes and their texts. All of it works at any time and from any thread.
//
// The library's own codes hold the class in their low six bits, and above them a place in that class's ring
// of recent messages. Users' classes and codes lie above MPI_ERR_LASTCODE.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace vb::api {

bool is_standard_class(int code);
// A new code of a standard class, for which `error_text` gives `text` until the ring has gone round.
int record_error(int error_class, std::string text);

// These return nothing if `code` is not an error code.
std::optional<int> class_of_code(int code);
std::optional<std::string> error_text(int code);
// The name of a class, such as "MPI_ERR_TAG", or "error 16384".
std::string error_name(int code);

// Without a class, the new code is a class itself.
int add_user_code(std::optional<int> error_class);
void remove_user_code(int code, bool is_class);
void set_user_text(int code, std::optional<std::string_view> text);
// What the attribute MPI_LASTUSEDCODE points to.
int* last_used_class();

}  // namespace vb::api

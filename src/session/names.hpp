// Published names of ports. Each is a file in a folder of the user's, so all of that user's jobs see it.
#pragma once

#include <string>

namespace vb::session {

void publish_name(std::string_view service, std::string_view port);
void unpublish_name(std::string_view service, std::string_view port);
std::string look_up_name(std::string_view service);

}  // namespace vb::session

#include "tools/preload.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace vb {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view profiler = "libverbena_profile.so";

fs::path lib_folder() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib"; }

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> preloaded() {
  std::string list = variable("LD_PRELOAD");
  std::ranges::replace(list, ' ', ':');
  std::vector<std::string> libraries;
  std::istringstream stream(list);
  for (std::string item; std::getline(stream, item, ':');) {
    if (!item.empty()) libraries.push_back(item);
  }
  return libraries;
}

// Adds these files of a folder to the libraries, and sets LD_PRELOAD.
void preload(std::vector<std::string> libraries, const fs::path& folder, const std::vector<fs::path>& files) {
  if (files.empty() || !fs::exists(files[0]) || folder.string().find_first_of(":;") != std::string::npos) {
    throw std::runtime_error("cannot load from " + folder.string() +
                             "; install Verbena whole, in a path with no : or ;");
  }
  // LD_PRELOAD cannot hold a space, and LD_LIBRARY_PATH can.
  const bool has_space = folder.string().find(' ') != std::string::npos;
  if (const std::string others = variable("LD_LIBRARY_PATH"); has_space)
    setenv("LD_LIBRARY_PATH", (others + (others.empty() ? "" : ":") + folder.string()).c_str(), 1);
  for (const fs::path& file : files) libraries.push_back(has_space ? file.filename() : file);
  // The profiler comes last, or the standard ABI's library, which it needs, would be searched before a layer.
  std::stable_partition(libraries.begin(), libraries.end(),
                        [](const std::string& item) { return !item.ends_with(profiler); });
  std::string list;
  for (const std::string& library : libraries) list += (list.empty() ? "" : ":") + library;
  setenv("LD_PRELOAD", list.c_str(), 1);
}

}  // namespace

fs::path Layer::path() const { return lib_folder() / folder; }

void preload_layer(std::string_view name) {
  std::vector<std::string> libraries = preloaded();
  std::erase_if(libraries,
                [](const fs::path& item) { return item.filename().string().starts_with("as_libmpi"); });
  const fs::path folder = std::ranges::find(layers, name, &Layer::name)->path();
  std::error_code missing;
  std::vector<fs::path> files;
  for (const fs::path& file : fs::directory_iterator(folder, missing)) {
    if (file.filename().string().starts_with("as_")) files.push_back(file);
  }
  preload(libraries, folder, files);
}

void preload_profiler() { preload(preloaded(), lib_folder(), {lib_folder() / profiler}); }

}  // namespace vb

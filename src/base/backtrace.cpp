#include "base/backtrace.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <span>
#include <string_view>

#include "base/error.hpp"
#include "base/thread.hpp"

namespace vb {
namespace {

using Deadline = std::chrono::steady_clock::time_point;

constinit thread_local sigjmp_buf* end_of_walk = nullptr;

// Text of a fixed capacity. What does not fit is dropped.
template <std::size_t capacity>
class FixedText {
 public:
  [[gnu::format(printf, 2, 0)]] void add_list(const char* format, va_list values) {
    const int added = std::vsnprintf(&text_[size_], capacity - size_, format, values);
    size_ = std::min(size_ + std::max(added, 0), capacity - 1);
  }
  [[gnu::format(printf, 2, 3)]] void add(const char* format, ...) {
    va_list values;
    va_start(values, format);
    add_list(format, values);
    va_end(values);
  }
  void start_line() { reporter.rank < 0 ? add("Verbena: ") : add("Verbena rank %d: ", reporter.rank); }
  void print() {
    text_[size_++] = '\n';
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text_.data(), std::exchange(size_, 0));
  }

 private:
  std::array<char, capacity> text_{};
  std::size_t size_ = 0;
};

struct CodeAddress {
  explicit CodeAddress(std::uintptr_t address) : offset(address) {
    Dl_info found{};
    if (dladdr1(reinterpret_cast<void*>(address), &found, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP) ==
        0)
      return;
    offset -= file->l_addr;
    if (found.dli_sname != nullptr) symbol = found.dli_sname;
    if (symbol.starts_with("PMPI")) symbol.remove_prefix(1);
  }
  bool is_in_program() const { return file != nullptr && *file->l_name == '\0'; }

  link_map* file = nullptr;
  std::uintptr_t offset;    // The address in that file.
  std::string_view symbol;  // Empty unless the file exports the function.
};

// The loader knows neither lines nor the functions that a file does not export, so addr2line is asked. It
// answers with two lines for each address: the function, and FILE:LINE. Without addr2line there is no answer.
std::string_view ask_addr2line(const char* file, std::span<const std::uintptr_t> frames, Deadline deadline) {
  static std::array<std::array<char, 20>, 64> numbers;
  static std::array<char, 32768> answer;
  std::array<const char*, 4 + numbers.size()> words{"addr2line", "-Cfe", file};
  for (std::size_t i = 0; i < frames.size(); ++i) {
    std::snprintf(numbers[i].data(), numbers[i].size(), "%#lx", CodeAddress(frames[i]).offset);
    words[3 + i] = numbers[i].data();
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const SignalsBlocked since_the_child_shares_memory;
  // fork would take the allocator's locks, and posix_spawn's redirections would allocate.
  const pid_t child = vfork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    char* no_variables = nullptr;
    execvpe(words[0], const_cast<char**>(words.data()), &no_variables);
    _exit(1);
  }
  close(ends[1]);
  std::size_t size = 0;
  for (ssize_t got = 1; got > 0; size += std::max<ssize_t>(got, 0)) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Deadline::clock::now()).count();
    pollfd source{ends[0], POLLIN};
    got = left > 0 && poll(&source, 1, static_cast<int>(left)) > 0
              ? read(ends[0], answer.data() + size, answer.size() - size)
              : 0;
  }
  close(ends[0]);
  if (child > 0 && waitpid(child, nullptr, WNOHANG) == 0 && kill(child, SIGKILL) == 0)
    waitpid(child, nullptr, 0);
  return {answer.data(), size};
}

std::string_view take_answer_line(std::string_view& answer) {
  const std::string_view line = answer.substr(0, answer.find('\n'));
  answer.remove_prefix(std::min(answer.size(), line.size() + 1));
  const bool is_unknown = line.starts_with("??") || line.ends_with(":?") || line.ends_with(":0");
  return is_unknown ? "" : line.substr(0, std::min<std::size_t>(line.find(" (discriminator"), 300));
}

}  // namespace

// glibc's `backtrace` would load libgcc_s, and so take that name from a library that the program loads later.
Backtrace::Backtrace() {
  const auto add_frame = [](_Unwind_Context* context, void* state) {
    auto& self = *static_cast<Backtrace*>(state);
    int is_interrupted = 0;
    const std::uintptr_t next = _Unwind_GetIPInfo(context, &is_interrupted);
    if (is_interrupted != 0 && self.first_ == 0) self.first_ = self.end_;
    if (is_interrupted != 0 || next != 0) self.frames_[self.end_++] = is_interrupted != 0 ? next : next - 1;
    return self.end_ < self.frames_.size() ? _URC_NO_REASON : _URC_END_OF_STACK;
  };
  sigjmp_buf here;
  sigjmp_buf* const outer = std::exchange(end_of_walk, &here);
  if (sigsetjmp(here, 1) == 0) _Unwind_Backtrace(add_frame, this);
  end_of_walk = outer;
}

void Backtrace::recover_from_fault() {
  if (end_of_walk != nullptr) siglongjmp(*end_of_walk, 1);
}

const char* Backtrace::mpi_call() const {
  for (std::size_t i = first_; i < end_; ++i) {
    const std::string_view name = CodeAddress(frames_[i]).symbol;
    if (name.starts_with("MPI_") || name.starts_with("MPIX_") || name == "exit") return name.data();
  }
  return nullptr;
}

void Backtrace::skip_own_frames() {
  const CodeAddress own(frames_[0]);
  while (!own.is_in_program() && first_ < end_ && CodeAddress(frames_[first_]).file == own.file) ++first_;
}

void Backtrace::print() const {
  static constinit FixedText<32768> text;
  static std::array<char, PATH_MAX> program;
  [[maybe_unused]] const auto length = readlink("/proc/self/exe", program.data(), program.size() - 1);
  // The job's end must not wait long for a huge file on a slow file system.
  const Deadline deadline = Deadline::clock::now() + std::chrono::seconds(3);
  text.start_line();
  text.add("backtrace:");
  std::string_view answer;
  for (std::size_t i = first_, asked = first_; i < end_; ++i) {
    const CodeAddress at(frames_[i]);
    const char* file = at.is_in_program() ? program.data() : at.file != nullptr ? at.file->l_name : "";
    if (i == asked) {
      while (asked < end_ && CodeAddress(frames_[asked]).file == at.file) ++asked;
      answer = ask_addr2line(file, std::span(frames_).subspan(i, asked - i), deadline);
    }
    std::string_view function = take_answer_line(answer);
    const std::string_view line = take_answer_line(answer);
    // In a stripped library, addr2line gives the nearest exported function, which is mostly the wrong one.
    if (function.empty() || (line.empty() && !at.is_in_program())) function = at.symbol;
    if (function.empty()) function = "??";
    text.add("\n  #%zu %.*s", i - first_, static_cast<int>(function.size()), function.data());
    if (!line.empty()) text.add(" at %.*s", static_cast<int>(line.size()), line.data());
    text.add(" (%s%s%#lx)", file, *file != '\0' ? "+" : "", at.offset);
    if (function == "main") break;
  }
  text.print();
}

void print_line_safely(const char* format, ...) {
  FixedText<500> text;
  text.start_line();
  va_list values;
  va_start(values, format);
  text.add_list(format, values);
  va_end(values);
  text.print();
}

}  // namespace vb

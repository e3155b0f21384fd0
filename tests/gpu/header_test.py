"""The kernels' PTX is that of their source, and the declarations of the driver's API are the toolkit's."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from commands import SOURCE

CUDA = SOURCE / "src/memory/cuda"
# Types that are passed alike have one size, and are both pointers or both not.
COMPARISON = """
template <class T> constexpr std::size_t code = 2 * sizeof(T) + std::is_pointer_v<T>;
template <class R, class... A, class S, class... B> constexpr bool alike(R (*)(A...), S (*)(B...)) {
  return std::array<std::size_t, sizeof...(A)>{code<A>...} == std::array<std::size_t, sizeof...(B)>{code<B>...};
}
#define COMPARE(name, ...) static_assert(alike(&::name, decltype(ours::Api::name){}), #name);
VB_CUDA_FUNCTIONS(COMPARE)
VB_CUDA_NEWER_FUNCTIONS(COMPARE)
#define SAME_PLACE(our, their) static_assert(offsetof(ours::Copy2D, our) == offsetof(CUDA_MEMCPY2D, their));
SAME_PLACE(from.type, srcMemoryType) SAME_PLACE(from.address, srcDevice) SAME_PLACE(from.pitch, srcPitch)
SAME_PLACE(to.address, dstDevice) SAME_PLACE(width, WidthInBytes) SAME_PLACE(height, Height)
"""


class Header(unittest.TestCase):
    def test_the_ptx_is_up_to_date(self):
        subprocess.run([SOURCE / "scripts/kernels", "--check"], check=True)

    @unittest.skipUnless(shutil.which("nvcc"), "the CUDA toolkit is not installed")
    def test_the_toolkit_agrees(self):
        constants = re.findall(r"^  (CU\w+) = ", (CUDA / "api.hpp").read_text(), re.M)
        self.assertGreater(len(constants), 20)
        text = "\n".join(["#include <array>", "#include <type_traits>",
                          '#include "api.hpp"', "namespace ours = vb::memory::cuda;",
                          *(f"constexpr int our_{name} = ours::{name};" for name in constants),
                          "#include <cuda.h>", COMPARISON,
                          *(f"static_assert({name} == our_{name});" for name in constants)])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "compare.cpp").write_text(text)
            subprocess.run(["nvcc", "-std=c++20", f"-I{CUDA}", "-c", "compare.cpp"], cwd=folder, check=True)
            subprocess.run(["nvcc", "-arch=sm_90", "-cubin", CUDA / "kernels.ptx"], cwd=folder, check=True)

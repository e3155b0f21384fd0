"""For Spack 1.0 and later: spack repo add packaging/spack/spack_repo/verbena && spack install verbena"""
from pathlib import Path

from spack_repo.builtin.build_systems.cmake import CMakePackage

from spack.package import *


class Verbena(CMakePackage):
    """An MPI 5.0 library for InfiniBand and RoCE."""

    git = Path(__file__).resolve().parents[6].as_uri()  # The clone that holds this file.

    license("MIT")

    version("main", branch="main")

    variant("slurm", default=False, description="Use Slurm's libpmi2, and not PMI-1, under srun --mpi=pmi2")
    variant("pmix", default=True, description="Support srun --mpi=pmix and prterun")

    provides("mpi@:5.0")
    requires("platform=linux")
    conflicts("%gcc@:11", msg="Verbena needs GCC 12")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build")
    depends_on("cmake@3.22:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("python@3.10:", type="build")
    depends_on("highway@1:", type="build")
    depends_on("fmt@9:12")
    depends_on("hwloc@2.1:2")
    depends_on("rdma-core@35:")
    depends_on("ucx@1.13:")
    depends_on("pmix@4:", when="+pmix")
    depends_on("slurm", when="+slurm")

    filter_compiler_wrappers("mpicc", "mpicxx", "mpifort", relative_root="bin")

    def cmake_args(self) -> "list[str]":
        return [self.define_from_variant("PMI2", "slurm"), self.define_from_variant("PMIX", "pmix")]

    @property
    def libs(self) -> LibraryList:
        names = ["libverbena_fortran"] * ("fortran" in self.spec.last_query.extra_parameters) + ["libmpi_abi"]
        return find_libraries(names, root=self.prefix.lib)

    def setup_dependent_build_environment(self, env: EnvironmentModifications, dependent_spec: Spec) -> None:
        # A package has Spack's compiler only for the languages that it declares.
        for language in "cc", "cxx", "fc":
            compiler = getattr(dependent_spec.package.module, f"spack_{language}", None)
            if compiler:
                env.set(f"MPI_{language.upper()}", compiler)

    def setup_dependent_package(self, module: object, dependent_spec: Spec) -> None:
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpifc = self.spec.mpif77 = self.prefix.bin.mpifort

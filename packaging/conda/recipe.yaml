# From the top of the source tree: rattler-build build -r packaging/conda -c conda-forge --output-dir FOLDER
package:
  name: verbena
  version: 0.1.0

source:
  path: ../..

build:
  script:
    # conda-forge has no libpmi2, so srun --mpi=pmi2 is answered in PMI-1. Its libpmix has no headers.
    - cmake -S . -B build -G Ninja ${CMAKE_ARGS} -DCMAKE_PREFIX_PATH="$PREFIX" -DCMAKE_CXX_FLAGS_RELEASE=-O2
      -DCACHE_LINE=64 -DPMI2=OFF -DPMIX=OFF
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build
    # The wrappers take the compilers of the user's environment, from PATH.
    - sed -i "s|$BUILD_PREFIX/bin/||g" "$PREFIX"/bin/mpi{cc,cxx,fort}

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ compiler('cxx') }}
    - ${{ compiler('fortran') }}
    - ${{ stdlib('c') }}
    - cmake
    - ninja
    - pkg-config
    - python >=3.10
  host:
    - fmt >=9
    - libhwloc >=2.1
    - libhwy
    - rdma-core >=35
    - ucx
    # For pkg-config, which follows what hwloc needs.
    - libxml2-devel
    - liblzma-devel
    - zlib
  ignore_run_exports:
    from_package:
      - libhwy
      - libxml2-devel
      - liblzma-devel
      - zlib
  run_exports:
    - ${{ pin_subpackage('verbena', upper_bound='x') }}
  run_constraints: # These have commands of the same names.
    - mpich <0.0a0
    - openmpi <0.0a0

tests:
  - requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ compiler('fortran') }}
        - ${{ stdlib('c') }}
    script:
      - verbena-info
      - mpicc -O2 "$PREFIX/share/doc/verbena/examples/halo.c" -lm -o halo
      - mpiexec -n 3 ./halo | grep correct
      - printf 'use mpi_f08\ncall MPI_Init()\ncall MPI_Finalize()\nend\n' >start.f90
      - mpifort start.f90 -o start
      - mpiexec -n 2 ./start

about:
  summary: MPI 5.0 library for InfiniBand and RoCE
  license: MIT
  license_file: LICENSE

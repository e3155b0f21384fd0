"""Solves a Poisson problem with PETSc, by hypre's multigrid and by MUMPS, and passes the solution through MPI-IO."""

import sys

import petsc4py

petsc4py.init([*sys.argv, "-viewer_binary_mpiio"])
from petsc4py import PETSc  # noqa: E402

grid = PETSc.DMDA().create([40, 30], stencil_width=1)
matrix, load = grid.createMat(), grid.createGlobalVec()
(left, right), (bottom, top) = grid.getRanges()
row, column = PETSc.Mat.Stencil(), PETSc.Mat.Stencil()
for i in range(left, right):
    for j in range(bottom, top):
        row.index = i, j
        for di, dj, value in (0, 0, 4), (1, 0, -1), (-1, 0, -1), (0, 1, -1), (0, -1, -1):
            if 0 <= i + di < 40 and 0 <= j + dj < 30:
                column.index = i + di, j + dj
                matrix.setValueStencil(row, column, value)
matrix.assemble()
load.set(1)
for kind in "hypre", "lu":
    solver, solution, copy = PETSc.KSP().create(), load.duplicate(), load.duplicate()
    solver.setOperators(matrix)
    solver.setTolerances(rtol=1e-12)
    solver.getPC().setType(kind)
    solver.solve(load, solution)
    for mode, use in ("w", solution.view), ("r", copy.load):
        viewer = PETSc.Viewer().createBinary("solution.bin", mode)
        use(viewer)
        viewer.destroy()
    PETSc.Sys.Print("result", solver.getIterationNumber(), copy.norm(), copy.max()[1])

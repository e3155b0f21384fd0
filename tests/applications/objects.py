"""Pickled collectives, a window and an exception, through mpi4py."""

import numpy
from mpi4py import MPI

world = MPI.COMM_WORLD
gathered = world.allgather({"square": world.rank ** 2})
window = MPI.Win.Allocate(8, 8, comm=world)
cell = numpy.frombuffer(window.tomemory(), "f8")
cell[0] = 0
window.Fence()
window.Accumulate(numpy.array([world.rank + 0.5]), 0)
window.Fence()
try:
    world.Send(cell, world.size)
except MPI.Exception as error:
    refused = error.Get_error_class()
if world.rank == 0:
    print("result", sum(each["square"] for each in gathered), cell[0], refused, MPI.INT.py2f())
window.Free()

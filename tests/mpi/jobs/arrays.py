"""Two MPI ranks exchange and sum NumPy's temporary arrays, and print how many arrived wrong."""

import importlib

# They come with the MPI library under test, and are not installed for the linters.
MPI = importlib.import_module("mpi4py.MPI")
numpy = importlib.import_module("numpy")

world = MPI.COMM_WORLD
peer = 1 - world.rank
corrupt = sent = 0
for step in range(1, 25):
    ramp = numpy.arange(8192 + step * 104729 % 200000) * step
    received = numpy.empty_like(ramp)
    world.Sendrecv(ramp + world.rank, peer, recvbuf=received, source=peer)
    corrupt += not numpy.array_equal(received, ramp + peer)
    world.Allreduce(ramp + world.rank, received)
    corrupt += not numpy.array_equal(received, 2 * ramp + 1)
    sent += 2 * ramp.nbytes
corrupt = world.allreduce(corrupt)
if world.rank == 0:
    print(f"corrupt={corrupt} sent={sent}")

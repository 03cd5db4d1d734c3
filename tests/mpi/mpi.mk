# make test-mpi   every program on every MPI stack in both modes; see docs/mpi.md

.PHONY: test-mpi
test-mpi:
	@tests/support/install-packages tests/mpi/packages-full
	@MPI_MATRIX=full tests/run mpi

# make test-mpi   the MPI jobs on every stack, in every mode; see docs/mpi.md

.PHONY: test-mpi
test-mpi:
	@tests/support/install-packages tests/mpi/packages-full
	@MPI_MATRIX=full tests/run mpi

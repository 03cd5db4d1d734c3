/* A stand-in for what MVAPICH2 2.x does about malloc and registration, on a real verbs device. It is a shared library,
 * as it must come before libc to hook munmap. */
#ifndef MVAPICH2_STAND_IN_H
#define MVAPICH2_STAND_IN_H

#include <infiniband/verbs.h>
#include <stdbool.h>

/* As MPI_Init. False if its test of malloc has turned the cache off. */
bool stand_in_init(struct ibv_pd *pd);
/* A key for the bytes, from a cache that is keyed by address. */
uint32_t stand_in_key(void *start, size_t length);
/* As MPI_Finalize, up to where that frees the PD. */
void stand_in_finalize(void);

#endif

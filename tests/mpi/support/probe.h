/* A witness that owes nothing to rdmalloc: it records the regions that a verbs provider asks the kernel for.
 * With PROBE_FOLDER set, an MPI rank leaves a line about itself there, in a file named for the rank. */
#ifndef PROBE_H
#define PROBE_H

#include <stdbool.h>
#include <stddef.h>

/* So far, and those not yet ended. */
size_t probe_registrations(void);
size_t probe_regions(void);
bool probe_is_registered(const void *addr, size_t length);

#endif

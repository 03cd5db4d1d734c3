/* Fortran has no weak references, which a program needs to ask a preloaded library. */
#include <rdmalloc.h>
#include <stdbool.h>

#pragma weak rdmalloc_is_live

bool heap_is_rdmallocs(void) { return rdmalloc_is_live && rdmalloc_is_live(); }

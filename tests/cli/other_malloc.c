/* A preload that competes with rdmalloc's. */
#include <stdlib.h>

void *__libc_malloc(size_t length);

void *malloc(size_t length) { return __libc_malloc(length); }

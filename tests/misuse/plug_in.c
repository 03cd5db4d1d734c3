/* Loaded with RTLD_DEEPBIND, so that its malloc and free are glibc's. */
#include <stdlib.h>
#include <string.h>

void *plug_in_allocate(size_t size) { return malloc(size); }
void plug_in_free(void *block) { free(block); }
void plug_in_copy(void *to, const void *from, size_t length) { memcpy(to, from, length); }

/* Says whose malloc it has. With an argument, it writes past the end of a block. */
#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    size_t size = 100 + strlen(argv[0]);
    free(memset(malloc(size), 1, size + (argc > 1)));
    for (size = 1 << 20; size < 100 << 20; size *= 2) free(memset(calloc(1, size), 1, size / 2));
    puts(rdmalloc_is_live() ? "live" : "not live");
}

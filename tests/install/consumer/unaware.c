/* It names no symbol of rdmalloc's, not even malloc, so a linker would like to drop the library. */
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) { return puts(strdup(argv[argc - 1])) < 0; }

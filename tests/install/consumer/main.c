#include <rdmalloc.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    rdmalloc_span_info info = {.size = sizeof info};
    char *block = calloc(1, 1 << 20);
    printf("%s %s\n", rdmalloc_version(), rdmalloc_query(block, &info) == 0 && info.block == block ? "ours" : "other");
    free(block);
    return 0;
}

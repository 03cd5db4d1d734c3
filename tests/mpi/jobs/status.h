#ifndef STATUS_H
#define STATUS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A size in /proc/self/status, such as "VmRSS:". */
static inline long status_bytes(const char *field) {
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, field, strlen(field))) kib = atol(line + strlen(field));
    fclose(status);
    return kib << 10;
}

#endif

/* measure COUNT PROGRAM [ARG...]: runs a program COUNT times, then prints its mean time and peak RSS.
 *
 * A child's peak RSS counts what it inherited before exec, so its parent must be smaller than
 * /bin/true. This one is static too, which lets LD_PRELOAD pass through it. */
#include "bench.h"

#include <sys/resource.h>
#include <sys/wait.h>

static long run_for_peak_kib(char **command) {
    pid_t child = fork();
    NEED(child >= 0);
    if (child == 0) {
        execvp(command[0], command);
        perror(command[0]);
        _exit(127);
    }
    int status;
    struct rusage usage;
    NEED(wait4(child, &status, 0, &usage) == child);
    if (WIFSIGNALED(status)) fprintf(stderr, "%s: %s\n", command[0], strsignal(WTERMSIG(status)));
    if (status) exit(1);
    return usage.ru_maxrss;
}

int main(int argc, char **argv) {
    long count = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count < 1) {
        fputs("usage: measure COUNT PROGRAM [ARG...]\n", stderr);
        return 2;
    }
    double start = now(), peak_kib = 0;
    for (long i = 0; i < count; i++) peak_kib += (double)run_for_peak_kib(argv + 2);
    printf("ms=%f peak_mib=%f\n", (now() - start) * 1e3 / (double)count, peak_kib / 1024 / (double)count);
    return 0;
}

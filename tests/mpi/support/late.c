/* Runs a program that was built as a shared object, so that it and its libibverbs are loaded late and RTLD_LOCAL.
 *
 *   late OBJECT [ARG...] */
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    if (dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD)) return puts("libibverbs is loaded already"), 1;
    void *object = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!object) return puts(dlerror()), 1;
    int (*its_main)(int, char **) = dlsym(object, "main");
    return its_main(argc - 1, argv + 1);
}

/* Loads libibverbs as MVAPICH2 and NCCL do, and prints the name of the file whose registration calls it finds. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    void *library = dlopen("libibverbs.so", RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    Dl_info plain, versioned, other;
    if (!dladdr(dlsym(library, "ibv_dereg_mr"), &plain) || !dladdr(dlsym(library, "ibv_open_device"), &other) ||
        !dladdr(dlvsym(library, "ibv_reg_mr_iova2", "IBVERBS_1.8"), &versioned))
        return puts("a function is missing"), 2;
    if (plain.dli_fbase != versioned.dli_fbase) return puts("dlsym and dlvsym disagree"), 2;
    puts(basename(plain.dli_fname));
    return 0;
}

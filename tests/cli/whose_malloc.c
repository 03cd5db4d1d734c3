/* whose_malloc [COMMAND]: prints the file that its malloc comes from, and then runs a shell command. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    Dl_info owner;
    if (!dladdr(dlsym(RTLD_DEFAULT, "malloc"), &owner)) return 1;
    puts(basename(owner.dli_fname));
    fflush(stdout);
    return argc > 1 && system(argv[1]);
}

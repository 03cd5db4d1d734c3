/* plug_in_host [--exhaust] LIBRARY...: loads each library locally, and runs the last one's plug_in_run. */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    bool exhaust = argc > 1 && !strcmp(argv[1], "--exhaust");
    void *library = NULL;
    for (int i = 1 + exhaust; i < argc; i++) {
        if (!(library = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL))) {
            puts(dlerror());
            return 1;
        }
    }
    const char *(*run)(bool) = (const char *(*)(bool))dlsym(library, "plug_in_run");
    const char *trouble = run(exhaust);
    if (trouble) puts(trouble);
    return trouble || dlclose(library);
}

/* For LD_AUDIT: makes a faulty NIC, which says that it has deregistered a region and has not. */
#include <link.h>
#include <string.h>

static int pretend(void *region) { return !region; }

unsigned la_version(unsigned version) { return version; }

unsigned la_objopen(struct link_map *object, Lmid_t list, uintptr_t *cookie) {
    (void)object, (void)list, (void)cookie;
    return LA_FLG_BINDFROM | LA_FLG_BINDTO;
}

uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to, unsigned *flags,
                       const char *name) {
    (void)index, (void)from, (void)to, (void)flags;
    return strcmp(name, "ibv_dereg_mr") ? symbol->st_value : (uintptr_t)pretend;
}

/* As much of MPICH's binary interface as the OSU benchmarks call, over Open MPI: the only packaged build of them is
 * MVAPICH's. They read no MPI_Status, so none is filled in. MPICH's handles are ints; those that are not predefined
 * are Open MPI's Fortran handles here. */
#include <mpi.h>
#include <stdlib.h>

#define UNUSED __attribute__((unused))
#define EXPORT(name, ...)                                                                                              \
    int mpich_##name(__VA_ARGS__) __asm__("MPI_" #name);                                                               \
    int mpich_##name(__VA_ARGS__)

static MPI_Comm comm(int handle) { return handle == 0x44000000 ? MPI_COMM_WORLD : PMPI_Comm_f2c(handle); }
static MPI_Win win(int handle) { return PMPI_Win_f2c(handle); }
static MPI_Group group(int handle) { return PMPI_Group_f2c(handle); }
static const void *source(const void *buffer) { return buffer == (void *)-1 ? MPI_IN_PLACE : buffer; }

static MPI_Datatype type(int handle) {
    switch (handle) {
    case 0x4c000101:
        return MPI_CHAR;
    case 0x4c000118:
        return MPI_SIGNED_CHAR;
    case 0x4c00010d:
        return MPI_BYTE;
    case 0x4c000405:
        return MPI_INT;
    case 0x4c000807:
        return MPI_LONG;
    case 0x4c000809:
        return MPI_LONG_LONG;
    case 0x4c00040a:
        return MPI_FLOAT;
    case 0x4c00080b:
        return MPI_DOUBLE;
    case 0x4c000843:
        return MPI_AINT;
    default:
        abort();
    }
}

static MPI_Op op(int handle) {
    switch (handle) {
    case 0x58000001:
        return MPI_MAX;
    case 0x58000002:
        return MPI_MIN;
    case 0x58000003:
        return MPI_SUM;
    default:
        abort();
    }
}

/* A failure ends the job, so these need not look at the result before they convert the handle. */
#define MAKE(Kind, handle, call)                                                                                       \
    MPI_##Kind made;                                                                                                   \
    int error = call;                                                                                                  \
    *handle = PMPI_##Kind##_c2f(made);                                                                                 \
    return error

/* ---- Calls whose arguments are the same in both pass straight to Open MPI. The tool interface is left out. ---- */

EXPORT(T_init_thread, void) { return 0; }
EXPORT(T_cvar_get_index, void) { return 0; }
EXPORT(T_cvar_handle_alloc, UNUSED int index, UNUSED void *object, void **handle) {
    *handle = handle;
    return 0;
}
EXPORT(T_cvar_handle_free, void) { return 0; }
EXPORT(T_finalize, void) { return 0; }

EXPORT(Abort, int c, int code) { return PMPI_Abort(comm(c), code); }
EXPORT(Comm_rank, int c, int *rank) { return PMPI_Comm_rank(comm(c), rank); }
EXPORT(Comm_size, int c, int *size) { return PMPI_Comm_size(comm(c), size); }
EXPORT(Comm_split, int c, int color, int key, int *out) {
    MAKE(Comm, out, PMPI_Comm_split(comm(c), color, key, &made));
}
EXPORT(Comm_free, int *c) { return PMPI_Comm_free(&(MPI_Comm){comm(*c)}); }
EXPORT(Comm_group, int c, int *out) { MAKE(Group, out, PMPI_Comm_group(comm(c), &made)); }
EXPORT(Group_incl, int g, int n, int *ranks, int *out) { MAKE(Group, out, PMPI_Group_incl(group(g), n, ranks, &made)); }
EXPORT(Group_free, int *g) { return PMPI_Group_free(&(MPI_Group){group(*g)}); }
EXPORT(Type_size, int t, int *size) { return PMPI_Type_size(type(t), size); }
EXPORT(Type_get_name, int t, char *name, int *length) { return PMPI_Type_get_name(type(t), name, length); }

/* ---- Messages ---- */

#define MESSAGE void *buffer, int n, int t, int peer, int tag, int c
#define CONVERTED buffer, n, type(t), peer, tag, comm(c)

EXPORT(Send, MESSAGE) { return PMPI_Send(CONVERTED); }
EXPORT(Recv, MESSAGE) { return PMPI_Recv(CONVERTED, MPI_STATUS_IGNORE); }
EXPORT(Isend, MESSAGE, int *out) { MAKE(Request, out, PMPI_Isend(CONVERTED, &made)); }
EXPORT(Irecv, MESSAGE, int *out) { MAKE(Request, out, PMPI_Irecv(CONVERTED, &made)); }
EXPORT(Waitall, int n, int *requests) {
    MPI_Request converted[n];
    for (int i = 0; i < n; i++) converted[i] = PMPI_Request_f2c(requests[i]);
    return PMPI_Waitall(n, converted, MPI_STATUSES_IGNORE);
}
EXPORT(Barrier, int c) { return PMPI_Barrier(comm(c)); }
EXPORT(Bcast, void *buffer, int n, int t, int root, int c) { return PMPI_Bcast(buffer, n, type(t), root, comm(c)); }
EXPORT(Reduce, void *from, void *to, int n, int t, int o, int root, int c) {
    return PMPI_Reduce(source(from), to, n, type(t), op(o), root, comm(c));
}
EXPORT(Allreduce, void *from, void *to, int n, int t, int o, int c) {
    return PMPI_Allreduce(source(from), to, n, type(t), op(o), comm(c));
}

/* ---- Windows. Info and assertions are hints, and are dropped. ---- */

#define ORIGIN void *buffer, int n, int t
#define TARGET int peer, MPI_Aint offset, int their_n, int their_t
#define AT_TARGET peer, offset, their_n, type(their_t)

static int lock_kind(int kind) { return kind == 234 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED; }

EXPORT(Win_create, void *base, MPI_Aint size, int unit, UNUSED int info, int c, int *out) {
    MAKE(Win, out, PMPI_Win_create(base, size, unit, MPI_INFO_NULL, comm(c), &made));
}
EXPORT(Win_allocate, MPI_Aint size, int unit, UNUSED int info, int c, void *base, int *out) {
    MAKE(Win, out, PMPI_Win_allocate(size, unit, MPI_INFO_NULL, comm(c), base, &made));
}
EXPORT(Win_free, int *w) { return PMPI_Win_free(&(MPI_Win){win(*w)}); }
EXPORT(Win_lock, int kind, int peer, UNUSED int hints, int w) {
    return PMPI_Win_lock(lock_kind(kind), peer, 0, win(w));
}
EXPORT(Win_unlock, int peer, int w) { return PMPI_Win_unlock(peer, win(w)); }
EXPORT(Win_flush, int peer, int w) { return PMPI_Win_flush(peer, win(w)); }
EXPORT(Win_post, int g, UNUSED int hints, int w) { return PMPI_Win_post(group(g), 0, win(w)); }
EXPORT(Win_start, int g, UNUSED int hints, int w) { return PMPI_Win_start(group(g), 0, win(w)); }
EXPORT(Win_complete, int w) { return PMPI_Win_complete(win(w)); }
EXPORT(Win_wait, int w) { return PMPI_Win_wait(win(w)); }
EXPORT(Put, ORIGIN, TARGET, int w) { return PMPI_Put(buffer, n, type(t), AT_TARGET, win(w)); }
EXPORT(Get, ORIGIN, TARGET, int w) { return PMPI_Get(buffer, n, type(t), AT_TARGET, win(w)); }
EXPORT(Accumulate, ORIGIN, TARGET, int o, int w) {
    return PMPI_Accumulate(buffer, n, type(t), AT_TARGET, op(o), win(w));
}
EXPORT(Get_accumulate, ORIGIN, void *result, int result_n, int result_t, TARGET, int o, int w) {
    return PMPI_Get_accumulate(buffer, n, type(t), result, result_n, type(result_t), AT_TARGET, op(o), win(w));
}
EXPORT(Fetch_and_op, void *value, void *result, int t, int peer, MPI_Aint offset, int o, int w) {
    return PMPI_Fetch_and_op(value, result, type(t), peer, offset, op(o), win(w));
}
EXPORT(Compare_and_swap, void *value, void *expected, void *result, int t, int peer, MPI_Aint offset, int w) {
    return PMPI_Compare_and_swap(value, expected, result, type(t), peer, offset, win(w));
}

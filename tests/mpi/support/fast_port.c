/* Preloaded, it makes Soft-RoCE's port claim 4x HDR, which is 200 Gb/s. */
#include <dlfcn.h>
#include <infiniband/verbs.h>

int ibv_cmd_query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr, void *command,
                       size_t command_size) {
    __typeof__(ibv_cmd_query_port) *real = dlsym(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD), __func__);
    int error = real(context, port, attr, command, command_size);
    attr->active_width = 2;
    attr->active_speed = 64;
    return error;
}

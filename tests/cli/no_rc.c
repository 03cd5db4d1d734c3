/* Preloaded, it makes a NIC that refuses queue pairs, as EFA refuses reliable-connected ones. */
#include <errno.h>

int ibv_cmd_create_qp(void) { return errno = EOPNOTSUPP; }

/* A scenario prints its figures on one line, as NAME=VALUE. `size` is what its row of main.c says. */
#ifndef SCENARIOS_H
#define SCENARIOS_H

#include "cache.h"

void reuse(size_t rounds);
void hpl(size_t first_mib);
void netpipe(size_t mib);
void churn(size_t rounds);
void sparse(size_t mib);

void hits(size_t threads);
void adopted_beside_heap(size_t length);
void hits_among(size_t regions);
void evictions(size_t regions);
void pool_beside_malloc(size_t threads);
void two_devices_from_a_pool(size_t blocks);
void two_devices_from_malloc(size_t blocks);

#endif

/* Running on a chosen node, and asking the kernel where pages are. CPU n is the only one of node n. */
#ifndef NODES_H
#define NODES_H

#include "cases.h"

enum { UNPLACED = -1 };

void move_to_node(int node);
/* Runs the function on a thread that starts on that node, to that thread's end. */
void on_node(int node, void *(*function)(void *), void *argument);

/* The node of the page, or UNPLACED. It places nothing. */
int node_of(const void *addr);
/* What share of the range's pages lie on the node, or are UNPLACED. */
size_t percent_on(int node, const char *start, size_t length);

/* Writes to each page, and returns `start`. */
char *touch(char *start, size_t length);
/* What a main thread does when it reads its input. */
void fill_and_free(size_t size);

#endif

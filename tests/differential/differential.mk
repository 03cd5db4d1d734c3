# make differential   500 seeded programs under glibc and rdmalloc, or PROGRAMS of them from FIRST_SEED on

.PHONY: differential

# tests/soak gives FIRST_SEED a default that changes; here the same programs run unless it is asked for.
differential:
	@PROGRAMS=$(or $(PROGRAMS),500) tests/run differential

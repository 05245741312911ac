# For a Makefile that links build/libps.a, which `make ps` builds. MXNet includes this in every build, so it
# defines no target and runs no command.

ifeq ($(USE_KEY32),1)
# An MXNet without the distributed kvstore has no keys to get wrong.
ifneq ($(USE_DIST_KVSTORE),0)
$(error pslite_rs has 64-bit keys only: build without USE_KEY32)
endif
endif

# What follows libps.a on the linker's command line. ps-lite has one list for linking its dependencies
# statically and one for linking them dynamically; ours are all part of glibc.
PS_LDFLAGS_A = -lpthread -ldl -lrt -lm
PS_LDFLAGS_SO = $(PS_LDFLAGS_A)

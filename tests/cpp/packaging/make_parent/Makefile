# A project that uses 3rdparty/ps-lite by MXNet's conventions.

PS_PATH = 3rdparty/ps-lite
DEPS_PATH = $(CURDIR)/deps
# Before the first target, so that one in ps.mk would become the default.
include $(PS_PATH)/make/ps.mk

job: libjob.so
	$(CXX) -L. -ljob -Wl,-rpath,'$$ORIGIN' -o $@

libjob.so: job.cc $(PS_PATH)/build/libps.a
	$(CXX) -std=c++11 -Wall -Werror -fPIC -shared -Wl,-z,defs -I$(PS_PATH)/include $^ $(PS_LDFLAGS_A) -o $@

$(PS_PATH)/build/libps.a: FORCE
	$(MAKE) CXX='$(CXX)' DEPS_PATH='$(DEPS_PATH)' -C $(PS_PATH) ps

.PHONY: FORCE

# A project that links ps-lite's dependencies by path, in each of the ways that public ones do.

PS_PATH = 3rdparty/ps-lite
DEPS_PATH = deps
# Before the first target, so that one in deps.mk would become the default.
include $(PS_PATH)/make/deps.mk

all: static shared searched

job.o: job.cc $(ZMQ) $(PROTOBUF)
	$(CXX) -std=c++11 -I$(PS_PATH)/include -I$(DEPS_PATH)/include -Wmissing-include-dirs -Werror -c $< -o $@

static: job.o $(PS_PATH)/build/libps.a
	$(CXX) $^ $(addprefix $(DEPS_PATH)/lib/,libprotobuf.a libprotobuf-lite.a libzmq.a) -o $@

shared: job.o $(PS_PATH)/build/libps.a
	$(CXX) $^ $(addprefix $(PS_PATH)/deps/lib/,libprotobuf-lite.so libzmq.so) -o $@

searched: job.o $(PS_PATH)/build/libps.a
	$(CXX) $< -L$(PS_PATH)/build -lps -Llibs/lib -Wl,-rpath,libs/lib -lprotobuf-lite -lzmq -o $@

$(PS_PATH)/build/libps.a:
	$(MAKE) -C $(PS_PATH) ps DEPS_PATH='$(CURDIR)/libs'

# For a Makefile that has ps-lite build its dependencies in DEPS_PATH, and names them as prerequisites: $(ZMQ),
# $(PROTOBUF), $(LZ4) and $(CITYHASH). Nothing is downloaded: scripts/make-deps.sh says what takes their place.

PS_MAKE_DEPS := $(dir $(lastword $(MAKEFILE_LIST)))../scripts/make-deps.sh
PS_FORMER_GOAL := $(.DEFAULT_GOAL)
DEPS_PATH ?= $(CURDIR)/deps

ZMQ = $(DEPS_PATH)/lib/libzmq.a
PROTOBUF = $(DEPS_PATH)/lib/libprotobuf-lite.a
LZ4 = $(DEPS_PATH)/lib/liblz4.a
CITYHASH = $(DEPS_PATH)/lib/libcityhash.a

$(ZMQ):
	CXX='$(CXX)' $(PS_MAKE_DEPS) $(DEPS_PATH)

$(PROTOBUF) $(addprefix $(DEPS_PATH)/lib/,libprotobuf.a libprotobuf.so libprotobuf-lite.so libzmq.so): | $(ZMQ)
	CXX='$(CXX)' $(PS_MAKE_DEPS) $(DEPS_PATH)

$(LZ4) $(CITYHASH):
	CXX='$(CXX)' $(PS_MAKE_DEPS) $(DEPS_PATH) $(patsubst lib%.a,%,$(@F))

.DEFAULT_GOAL := $(PS_FORMER_GOAL)

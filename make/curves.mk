# Speed beside MPI, the machine's floors and another ps-lite: by workload, and against message size.

# tests/cpp/curves/stream.cc built against another ps-lite, for one more column or curve.
CURVES_UPSTREAM ?=

MPI_DIR = $(abspath $(CONDA_DIR))/mpi
CURVES_PROGRAMS := build/curves/stream build/curves/floor build/curves/mpi

.PHONY: compare curves mpi
compare curves:
	@scripts/setup.sh curves
	@$(MAKE) $(IN_PARALLEL) $(CURVES_PROGRAMS)
	PATH='$(MPI_DIR)/bin':"$$PATH" tests/measure/$@.sh build/curves $(CURVES_UPSTREAM)

mpi:
	@scripts/conda-install.sh '$(MPI_DIR)' openmpi=5.0.11 ucx=1.22.0

build/curves/stream: $(HEADERS) build/libpslite_rs.a
build/curves/%: tests/cpp/curves/%.cc tests/cpp/curves/workload.h
	@mkdir -p $(@D)
	$(CXX) -std=c++14 -Wall -Wextra -Iinclude $(CPPFLAGS) $(CXXFLAGS) -O3 $(LDFLAGS) $< $(filter %.a,$^) -pthread -ldl -o $@

build/curves/mpi: tests/cpp/curves/mpi.cc tests/cpp/curves/workload.h | mpi
	@mkdir -p $(@D)
	OMPI_CXX='$(CXX)' '$(MPI_DIR)/bin/mpicxx' -std=c++14 -Wall -Wextra $(CXXFLAGS) -O3 $< -o $@

.PHONY: benchmark-replicas
benchmark-replicas: build/pslite build/tests/pushes
	tests/measure/replicas.sh

build/tests/pushes: tests/measure/pushes.cc build/libpslite_rs.a
	@mkdir -p $(@D)
	$(CXX) -std=c++11 -Iinclude $(CPPFLAGS) $(CXXFLAGS) $(LDFLAGS) $^ -pthread -ldl -o $@

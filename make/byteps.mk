# BytePS from PyPI, with this project in place of its ps-lite. Everything is built under build/byteps.
# Also the tests that mix this project's nodes with stock ones of BytePS and MXNet.

BYTEPS := build/byteps
BYTEPS_PYTHON := $(BYTEPS)/venv/bin/python
BYTEPS_ARCHIVE := $(BYTEPS)/byteps-0.2.5.post15.tar.gz
BYTEPS_STAND_INS := $(wildcard tests/byteps/no_gpu/include/*.h)
BYTEPS_RECIPE := $(BYTEPS_ARCHIVE) $(BYTEPS_STAND_INS) tests/byteps/build.sh tests/byteps/compile.sh
BYTEPS_OURS := $(BYTEPS_RECIPE) $(HEADERS) build/libps.a make/library.mk
# Spares the make that BytePS runs from compiling again. It still makes the two archives that BytePS links.
BYTEPS_CARRIED = $(addprefix $(RUST_OUT)/,stamp libpslite_rs.a libpslite_rs.so) $(TOOL_OUT)/stamp $(TOOL) \
  build/obj/rust.settings build/obj/cxx.settings build/obj/benchmark
BYTEPS_TESTED := $(BYTEPS)/ours/stamp $(BYTEPS)/bundled-quick/stamp build/tests/kvstore \
  $(if $(shell command -v micromamba),$(BYTEPS)/pytorch/stamp)

.PHONY: build-byteps test-byteps test-byteps-tensorflow test-mxnet-nightly benchmark-byteps
# setup.py uses one core for minutes, so `test-all` has it build beside other tests.
build-byteps:
	@if tests/byteps/find-python.sh >/dev/null; then $(MAKE) --no-print-directory $(BYTEPS_TESTED); fi

test-byteps:
	@scripts/setup.sh byteps
	@if found=$$(tests/byteps/find-python.sh); then \
	  $(MAKE) $(IN_PARALLEL) $(BYTEPS_TESTED) && $(BYTEPS_PYTHON) -B -m pytest tests/byteps && \
	    $(BYTEPS_PYTHON) -B -m pytest tests/mixed; \
	else \
	  echo "SKIPPED the tests of BytePS and MXNet: $$found" >&2; \
	fi

test-byteps-tensorflow:
	@scripts/setup.sh byteps
	@$(MAKE) $(IN_PARALLEL) $(BYTEPS)/tensorflow/stamp
	$(BYTEPS_PYTHON) -B -m pytest -m tensorflow tests/byteps

test-mxnet-nightly:
	@[ -e '$(MXNET_SOURCE)/tests/nightly/dist_sync_kvstore.py' ] && [ -n '$(MXNET_PYTHON)$(MXNET_PRELOAD)' ] || { \
	  echo 'Set MXNET_SOURCE to the sources of MXNet 1.9, and MXNET_PYTHON or MXNET_PRELOAD: see docs/testing.md' >&2; exit 1; }
	@scripts/setup.sh byteps
	@$(MAKE) --no-print-directory $(BYTEPS)/venv/stamp
	$(BYTEPS_PYTHON) -B -m pytest tests/mxnet

benchmark-byteps:
	@scripts/setup.sh byteps
	@$(MAKE) $(IN_PARALLEL) $(BYTEPS)/ours/stamp $(BYTEPS)/bundled/stamp
	$(BYTEPS_PYTHON) -B tests/byteps/benchmark.py

$(BYTEPS)/venv/stamp: tests/byteps/requirements.txt
	@found=$$(tests/byteps/find-python.sh) || { echo "BytePS cannot run here: $$found" >&2; exit 1; }; \
	  echo "installing with pip into $(@D): $<"; "$$found" -m venv --clear $(@D)
	$(BYTEPS_PYTHON) -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(BYTEPS_ARCHIVE): tests/byteps/source.txt $(BYTEPS)/venv/stamp
	$(BYTEPS_PYTHON) -m pip download --quiet --disable-pip-version-check --no-deps --no-binary :all: \
	  --no-build-isolation --dest $(@D) --requirement $<
	@touch -c $@

# The stamp bears the time at which the build began, so a header saved during it is built next time.
$(BYTEPS)/ours/stamp: $(BYTEPS_OURS) | all
	@touch $(@D).began
	tests/byteps/build.sh mxnet $(BYTEPS_PYTHON) $(BYTEPS_ARCHIVE) $(@D) ours $(BYTEPS_CARRIED)
	@mv $(@D).began $@

$(BYTEPS)/bundled/stamp: $(BYTEPS_RECIPE)
	tests/byteps/build.sh mxnet $(BYTEPS_PYTHON) $(BYTEPS_ARCHIVE) $(@D) bundled
	@touch $@

# After `ours`, whose objects it shares through ccache.
$(BYTEPS)/bundled-quick/stamp: $(BYTEPS_RECIPE) tests/byteps/quick-ps-lite.sh | $(BYTEPS)/ours/stamp
	tests/byteps/build.sh mxnet $(BYTEPS_PYTHON) $(BYTEPS_ARCHIVE) $(@D) bundled-quick
	@touch $@

# The other two frameworks need an older Python each. 1.15 is the TensorFlow of BytePS's own images.
$(BYTEPS)/pytorch-env/stamp: tests/byteps/pytorch-packages.txt
	scripts/conda-install.sh $(@D) $$(cat $<)
	@touch $@

$(BYTEPS)/tensorflow-env/stamp: tests/byteps/tensorflow-requirements.txt
	scripts/conda-install.sh $(@D) python=3.7 pip
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

$(BYTEPS)/pytorch/stamp $(BYTEPS)/tensorflow/stamp: $(BYTEPS)/%/stamp: $(BYTEPS)/%-env/stamp $(BYTEPS_OURS) | all
	@touch $(@D).began
	tests/byteps/build.sh $* $(<D)/bin/python $(BYTEPS_ARCHIVE) $(@D) ours $(BYTEPS_CARRIED)
	@mv $(@D).began $@

build/obj/kvstore.o: COMPILE += -O0
build/tests/kvstore: build/obj/kvstore.o build/libpslite_rs.a
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) $^ -pthread -ldl -o $@

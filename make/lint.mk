# Formatting and lints.

TEST_FILES := $(sort $(shell find tests/cpp tests/measure -name '*.cc' -o -name '*.c' -o -name '*.h' 2>/dev/null))
# cbindgen lays out c_api.h.
FORMATTED := $(filter-out include/ps/c_api.h,$(HEADERS)) $(TEST_FILES) $(BYTEPS_STAND_INS) $(EXAMPLE_SOURCES)
SCRIPTS := .ci/run tests/test_ipc_benchmark $(wildcard examples/deploy/*.sh scripts/*.sh tests/*.sh tests/byteps/*.sh tests/measure/*.sh)
TIDY_UNITS := build/lint/headers.cc $(filter %.cc,$(TEST_FILES)) $(EXAMPLE_SOURCES)
TIDY_STAMPS := $(TIDY_UNITS:%=build/lint/%.ok)

PYTHON_LINTERS := build/lint/venv/bin
PYTHON_FOLDERS := examples python scripts tests

.PHONY: check check-python tidy format
# With the feature c-header, build.rs fails if the committed header is stale.
check: libzmq
	@scripts/setup.sh check
	$(RUN_CARGO) fmt --check
	$(RUN_CARGO) fmt --check --manifest-path python/Cargo.toml
	clang-format --dry-run --Werror $(FORMATTED)
	shellcheck $(SCRIPTS)
	@$(MAKE) --no-print-directory check-python
	$(RUN_CARGO) clippy $(CARGO_OPTIONS) --all-targets --features tool -- -D warnings
	$(RUN_CARGO) clippy --locked --no-default-features --features c-header --lib -- -D warnings
	$(RUN_CARGO) clippy --locked --no-default-features --features tool,loom-models,zmq-codec --lib --profile test \
	  -- -D warnings --cfg fuzzing
	$(RUN_CARGO) clippy --locked --manifest-path python/Cargo.toml --target-dir '$(CARGO_TARGET_DIR)' -- -D warnings
	@$(MAKE) $(IN_PARALLEL) --keep-going --output-sync tidy
	scripts/check-layout.py

format:
	@scripts/setup.sh check
	$(RUN_CARGO) fmt
	clang-format -i $(FORMATTED)
	@$(MAKE) --no-print-directory $(PYTHON_LINTERS)/stamp
	$(PYTHON_LINTERS)/ruff format $(PYTHON_FOLDERS)
	$(RUN_CARGO) fmt --manifest-path python/Cargo.toml

# The package's types are checked against the NumPy and the PyTorch of its tests.
check-python: $(PYTHON_LINTERS)/stamp $(PYTHON_OUT)/env/stamp
	$(PYTHON_LINTERS)/ruff format --check $(PYTHON_FOLDERS)
	$(PYTHON_LINTERS)/ruff check $(PYTHON_FOLDERS)
	$(PYTHON_LINTERS)/python -m mypy --strict --cache-dir build/lint/mypy tests/byteps/benchmark.py \
	  $(filter-out %/tables.py,$(wildcard scripts/*.py tests/measure/*.py))
ifeq ($(shell command -v micromamba),)
	@echo 'SKIPPED the types of the Python package: they need PyTorch, and micromamba is not on the PATH' >&2
else
	$(TEST_PYTHON) -m mypy --config-file make/mypy.ini python/pslite python/_pslite examples/recommender.py \
	  tests/measure/tables.py
endif

$(PYTHON_LINTERS)/stamp: make/python-linters.txt
	python3 -m venv --clear $(dir $(@D))
	$(@D)/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

tidy: $(TIDY_STAMPS)

# One file that includes every header, since clang-tidy spends most of its time on the standard library.
build/lint/headers.cc: $(HEADERS)
	@mkdir -p $(@D)
	@printf '#include "%s"\n' $(HEADERS:include/%=%) >$@

$(filter build/lint/tests/cpp/gpu/double/%,$(TIDY_STAMPS)): $(CUDA_INCLUDE)/cuda.h

build/lint/tests/cpp/curves/mpi.cc.ok: MORE_INCLUDES = $(addprefix -isystem ,$(shell mpicc --showme:incdirs))

build/lint/%.ok: % $(HEADERS) $(filter %.h,$(TEST_FILES)) .clang-tidy
	clang-tidy --quiet $< -- -std=$(if $(filter %.c,$<),c99,c++17) -Iinclude -Wall -Wextra -fno-caret-diagnostics \
	  -isystem $(CUDA_INCLUDE) $(MORE_INCLUDES)
	@mkdir -p $(@D) && touch $@

# The Python package: its wheel, its tests and its benchmark. Everything is built under build/python.

PYTHON_OUT := build/python
PYTHON_SOURCES := pyproject.toml docs/python.md $(RUST_SOURCES) \
  $(shell find src/tool python -type f -not -path '*/target/*' -not -name '*.pyc' 2>/dev/null)
PYTHON_BUILDERS := $(PYTHON_OUT)/builders/bin
PYTHON_CARGO_DIR = $(abspath $(CARGO_TARGET_DIR))/python
WHEELS := $(PYTHON_OUT)/wheels
TEST_PYTHON := $(PYTHON_OUT)/env/bin/python
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --root-user-action=ignore

.PHONY: wheel build-python test-python benchmark-python
wheel: $(WHEELS)/stamp
	@ls $(WHEELS)/*.whl $(WHEELS)/*.tar.gz

$(PYTHON_BUILDERS)/stamp: make/python-builders.txt
	@scripts/setup.sh python
	python3 -m venv --clear $(dir $(@D))
	$(@D)/python $(PIP_INSTALL) --requirement $<
	@touch $@

# Zig's linker has the symbols of glibc 2.17, so the wheel runs on older systems than the one that builds it.
# The stamp bears the time at which the build began, so a file saved during it is built next time.
$(WHEELS)/stamp: $(PYTHON_SOURCES) $(PYTHON_BUILDERS)/stamp
	@rm -rf $(@D) && mkdir -p $(@D) && touch $@.new
	PATH='$(abspath $(PYTHON_BUILDERS))':"$$PATH" $(CARGO_ENV) maturin build --quiet --release --zig \
	  --compatibility manylinux2014 --target-dir '$(PYTHON_CARGO_DIR)' --out $(@D)
	$(CARGO_ENV) $(PYTHON_BUILDERS)/maturin sdist --out $(@D)
	@mv $@.new $@

# PyPI's PyTorch brings gigabytes of CUDA. Without micromamba, the tests that need it are skipped, and say so.
$(PYTHON_OUT)/env/stamp: tests/python/conda-packages.txt tests/python/requirements.txt
	@scripts/setup.sh python
	$(if $(shell command -v micromamba),scripts/conda-install.sh $(@D) $$(cat $<),python3 -m venv --clear $(@D))
	$(TEST_PYTHON) $(PIP_INSTALL) numpy --requirement tests/python/requirements.txt
	@touch $@

$(PYTHON_OUT)/installed: $(WHEELS)/stamp $(PYTHON_OUT)/env/stamp
	$(TEST_PYTHON) $(PIP_INSTALL) --no-deps --force-reinstall $(WHEELS)/*.whl
	@touch $@

build-python: $(PYTHON_OUT)/installed build/examples/first_job build/examples/tables build/tests/cuda/libcuda.so

test-python:
	@$(MAKE) $(IN_PARALLEL) build-python
	CARGO_TARGET_DIR='$(PYTHON_CARGO_DIR)' $(CARGO_ENV) $(TEST_PYTHON) -B -m pytest tests/python

benchmark-python: $(PYTHON_OUT)/installed
	$(TEST_PYTHON) -B tests/measure/tables.py

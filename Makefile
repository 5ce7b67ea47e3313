# `make demo` and `make test` set up all that they need, in $(VENV).

PYTHON ?= python3
VENV ?= .venv
# `PROJECT=sellgpu` keeps a copy that is already installed in $(VENV).
PROJECT ?= --editable .
# A folder of SuiteSparse matrices as .npz files. The tests that need them skip without it.
export SELLGPU_MATRICES ?= $(wildcard ../shared/matrices)
# Likewise, a folder of other matrix readers' test files.
export SELLGPU_FILES ?= $(wildcard ../shared/files)

# The newest CUDA that the driver supports; empty without a GPU.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[A-Z ]* Version: *\([0-9]*\).*/\1/p')
ifeq ($(DRIVER),)
  EXTRAS ?= test
  export SELLGPU_CUDA ?= off
else
  EXTRAS ?= test,cuda$(if $(filter 11 12,$(DRIVER)),12,13)
endif

COMPILED := $(shell find csrc sellgpu/_kernels -type f -not -name '*.py*')

.PHONY: demo test wheel sanitize lint docs fuzz clean

demo: $(VENV)/installed
	$(VENV)/bin/sellgpu demo

test: $(VENV)/installed
	$(VENV)/bin/pytest -n auto --maxprocesses 8 -m 'not huge' $(TESTS)
	$(if $(DRIVER),$(VENV)/bin/pytest -m huge)

# What would be published, in build/dist: the sources, and a manylinux wheel that is built from them.
wheel:
	rm -rf build/dist build/unchecked
	$(PYTHON) -m venv build/tools
	build/tools/bin/pip install --quiet build auditwheel patchelf
	SELLGPU_CUDA=on CUDAARCHS="$${CUDAARCHS:-all}" build/tools/bin/pyproject-build --outdir build/unchecked
	PATH="$(CURDIR)/build/tools/bin:$$PATH" auditwheel repair --wheel-dir build/dist build/unchecked/*.whl
	mv build/unchecked/*.tar.gz build/dist
	du -h build/dist/*

SANITIZED := kernels/test_kernels sell/test_blocks sell/test_set_values sell/test_shared_values sell/test_patches \
  assembly/test_assembly vector/test_vector
# CuPy's memory pool is off, since it would hide stray accesses. The test that is left out needs an
# object to be freed, which under the sanitizer it is not.
sanitize: $(VENV)/installed
	for tool in memcheck racecheck initcheck synccheck; do \
	  compute-sanitizer --tool $$tool --error-exitcode 1 \
	    $(VENV)/bin/pytest $(SANITIZED:%=tests/%.py) --no-memory-pool \
	      -k 'cuda and not go_with_their_assembler' || exit; \
	done

lint: $(VENV)/installed
	$(VENV)/bin/pip install --quiet --group lint
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/clang-format --dry-run --Werror $(filter-out %.cmake,$(COMPILED)) tests/simt/*pp

# The manual as a site, in build/site. It is read from the sources, so nothing is compiled.
docs: build/docs/installed
	PATH="$(CURDIR)/build/docs/bin:$$PATH" mkdocs build

build/docs/installed: pyproject.toml
	$(PYTHON) -m venv build/docs
	build/docs/bin/pip install --quiet 'pip>=25.1'
	build/docs/bin/pip install --quiet --group docs
	touch $@

fuzz: $(VENV)/installed
	$(VENV)/bin/pip install --quiet atheris
	mkdir -p build
	$(VENV)/bin/python tests/io/fuzz_files.py -max_total_time=600 -artifact_prefix=build/

clean:
	rm -rf $(VENV) build sellgpu/*.so *.egg-info

$(VENV)/installed: pyproject.toml setup.py CMakeLists.txt $(COMPILED)
	@echo "Building sellgpu and installing it in $(VENV), which can take minutes. See $(VENV)/pip.log."
	@$(PYTHON) -m venv $(VENV)
	@$(VENV)/bin/pip install --quiet 'pip>=25.1'
	@$(VENV)/bin/pip install $(PROJECT)'[$(EXTRAS)]' $(PACKAGES) >$(VENV)/pip.log 2>&1 \
	  || { cat $(VENV)/pip.log; exit 1; }
	@touch $@

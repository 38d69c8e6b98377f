PYTHON ?= python3
BIN := .venv/bin
LOWEST := build/lowest
PYTEST := pytest -q -n 2 --dist loadfile
CUDA ?= $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA.* Version: *\([0-9]*\).*/\1/p')

.PHONY: demo test lowest bench gpu clean

demo: .venv/user
	$(BIN)/dualsvm train --example breast-cancer --kernel rbf --report demo.html

test: .venv/developer
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/$(PYTEST)

# The tests again, on the oldest version of each dependency that pyproject.toml allows. Run it on Python 3.11.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install -q uv
	$(LOWEST)/bin/uv pip compile -q -p $(LOWEST) pyproject.toml --extra all --resolution lowest-direct -o $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install -q -p $(LOWEST) -c $(LOWEST)/pins.txt -e ".[dev]"
	$(LOWEST)/bin/$(PYTEST) -k "not scikit_learns_own_tests"  # Those are the tests of one version.

# Some containers pin OpenBLAS to an older CPU, which would slow whichever side uses it most.
bench: .venv/developer
	$(BIN)/pip install -q -c constraints.txt -e ".[peers]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/kernel.py $(DATA)

# CUDA=12 or CUDA=13 chooses the CuPy, where the driver's version is not the toolkit's.
gpu: .venv/developer
	$(if $(filter 12 13,$(CUDA)),,$(error This needs an NVIDIA GPU for which nvidia-smi shows CUDA 12 or 13))
	$(BIN)/pip install -q -c constraints.txt -e ".[cuda$(CUDA)]"
	$(BIN)/pytest -q tests/gram/test_cuda.py -k gpu
	$(BIN)/python benchmarks/gpu.py $(DATA)

clean:
	rm -rf build dist demo.html
	find src -name __pycache__ -prune -exec rm -r {} +

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/user: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[plot]"
	touch $@

.venv/developer: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

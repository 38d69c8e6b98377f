PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench gpu clean

demo: .venv/user
	$(BIN)/dualsvm train --example breast-cancer --report demo.html

test: .venv/developer
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist loadfile

bench: .venv/developer
	$(BIN)/pip install -q -c constraints.txt -e ".[peers]"
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python benchmarks/kernel.py $(DATA)

clean:
	find src -name __pycache__ -prune -exec rm -r {} +

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/user: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[plot]"
	touch $@

.venv/developer: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

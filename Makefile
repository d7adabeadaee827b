# Every target first sets up .venv, so each works on a fresh clone.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
# For the small CPU build on Linux: make demo TORCH_INDEX=https://download.pytorch.org/whl/cpu
TORCH_INDEX ?=
PIP_FLAGS ?=
PYTEST_FLAGS ?=

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet $(PIP_FLAGS)
# Without cached bytecode, every command would start by compiling its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint schema clean

demo: $(VENV)/.installed
	$(BIN)/setaudit audit --config sample_models/demo.toml --json build/demo.json --html build/demo.html
	$(BIN)/setaudit harden --config sample_models/demo.toml --save build/guarded.onnx
	$(BIN)/setaudit perturb build/guarded.onnx --config sample_models/demo.toml --attack add-worst --min-certified 0.5

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schema: $(VENV)/.installed
	$(BIN)/python -m setaudit.report.schema setaudit/report.schema.json

clean:
	rm -rf build dist .mypy_cache .pytest_cache .ruff_cache

$(VENV)/.torch:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) $(if $(TORCH_INDEX),--index-url $(TORCH_INDEX)) "$(TORCH)"
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable ".[torch]"
	touch $@

$(VENV)/.installed-dev: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable ".[dev]"
	touch $(VENV)/.installed $@

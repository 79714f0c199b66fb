PYTHON ?= python3
BIN := .venv/bin
SOURCE := __init__.py dialects lowering targets runtime frontend scripts
INSTALLED := .venv/installed

.PHONY: install demo test test-slow test-install fuzz lint docs gpt2 train bench clean

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q $(SOURCE)
	touch $@

$(INSTALLED)-%: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/lit --succinct --verbose filecheck
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal

test-slow: $(INSTALLED)
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal -m slow

test-install:
	$(PYTHON) tests/installing.py $(ARGS)

fuzz: $(INSTALLED)
	PYTHONPATH=benchmarks $(BIN)/python tests/fuzz.py $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

docs: $(INSTALLED)
	$(BIN)/python docs/coverage.py
	$(BIN)/python docs/reference.py

gpt2: $(INSTALLED)-examples
	$(BIN)/python examples/gpt2.py --ranks 2

train: $(INSTALLED)
	$(BIN)/python examples/train_gpt.py --strategy fsdp

bench: $(INSTALLED)-bench $(INSTALLED)-examples
	$(BIN)/python benchmarks/peers.py --chart docs/speed.svg
	$(BIN)/python benchmarks/first_calls.py
	$(BIN)/python benchmarks/gufuncs.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/loop_nests.py
	$(BIN)/python benchmarks/small_loops.py
	$(BIN)/python benchmarks/variants.py --peers JAX
	$(BIN)/python benchmarks/numpy_programs.py
	$(BIN)/python benchmarks/gpt2_forward.py
	$(BIN)/python benchmarks/gpt2_decoding.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/traffic.py
	$(BIN)/python benchmarks/partition.py
	$(BIN)/python benchmarks/plans.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/mpiexec -n 2 $(BIN)/python benchmarks/mpi_collectives.py
	$(BIN)/mpiexec -n 2 $(BIN)/python benchmarks/mpi_scaling.py

clean:
	rm -rf .venv build *.egg-info

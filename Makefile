PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test mutants trials portable bare lowest schemas certificates benchmark setup

demo: $(READY)
	$(BIN)/verifier audit models/pendulum/problem.toml --out pendulum.audit

test: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile

schemas: $(READY)
	$(BIN)/python -m verifier.report.schemas certificates

# The bundle of models/A/B.toml is certificates/A_B.
BUNDLED ?= pendulum/coupled cartpole/problem heat/fast heat/slow heat/three_modes heat/sensors \
	double_integrator/problem drone/problem drone/paper reactor/problem reactor/paper tank/problem

certificates: schemas
	set -e; for model in $(BUNDLED); do \
		$(BIN)/verifier audit models/$$model.toml --out certificates/$$(echo $$model | tr / _) \
			|| test $$? = 4 -a $${model#*/} = paper; \
	done

benchmark: $(READY)
	$(BIN)/python -m benchmarks

# For example: make mutants MUTANTS="verifier/checkers/local/lmi.py --kinds refusal"
mutants: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.mutation $(MUTANTS)

# The differential tests of `make test`, on this many examples. A run that was stopped goes on with SEED=its next seed.
ENCLOSURES ?= 1000000
LOOPS ?= 10000
SEED ?= 0

trials: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.trials enclosures $(ENCLOSURES) --seed $(SEED)
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.trials loops $(LOOPS) --seed $(SEED)

# The saved bundles, with the kernel compiled for a processor that has no vector extensions and no fused multiply-add.
portable: $(READY)
	cache=$$(mktemp -d); NUMBA_CPU_NAME=generic NUMBA_CACHE_DIR=$$cache $(BIN)/pytest tests/test_certificates.py; \
		code=$$?; rm -r $$cache; exit $$code

# The saved bundles, checked by the command in a new environment that has no solver. Exit code 4 is `unproved`.
bare:
	set -e; env=$$(mktemp -d); trap 'rm -r $$env' EXIT; $(PYTHON) -m venv $$env; \
	$$env/bin/pip install --quiet 'numba<0.69' python-flint onnx networkx msgspec psutil typer jinja2; \
	for bundle in certificates/*/; do \
		$$env/bin/python -m verifier check $$bundle || test $$? = 4 -a -z "$${bundle##*_paper/}"; \
	done

# The demo and an MPC's audit, in a new environment with exactly the lower bounds of pyproject.toml.
lowest:
	$(PYTHON) -m tests.lowest

setup: $(READY)

# torch goes first, so that its version is settled. auto_LiRPA pins an old torch, so it comes without dependencies.
# onnx imports ml_dtypes, whose 0.7 takes half a second to load.
$(READY): pyproject.toml Makefile
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check torch==2.13.0
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[torch,dev]' appdirs tqdm 'ml_dtypes<0.7'
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps auto_LiRPA==0.3
	touch $@

PYTHON ?= python3
VENV ?= .venv
ROUNDS ?= 3
export PATH := $(abspath $(VENV))/bin:$(PATH)

.PHONY: run test test-all bench ui

run: $(VENV)/.installed
	@git rev-parse --git-dir >/dev/null 2>&1 || dvc config --local core.no_scm true
	dvc repro

ui: $(VENV)/.installed
	crossfield ui

test: $(VENV)/.installed-dev
	ruff check .
	ruff format --check .
	mypy
	lint-imports
	pytest -n 2 --dist loadfile --no-loadscope-reorder

# Ray pins an old cloudpickle, so it gets an environment of its own.
test-all: test
	command -v initdb || ls /usr/lib/postgresql/*/bin/initdb || (apt-get update -qq && apt-get install -y -qq postgresql)
	$(PYTHON) -m venv .venv-team
	.venv-team/bin/pip install -q -c constraints.txt -e '.[dev,ray,slurm,postgres]'
	.venv-team/bin/pytest -m slow -n 2 --dist worksteal

bench: $(VENV)/.installed .venv-peers/.installed
	python bench/run.py --rounds $(ROUNDS) $(if $(LIBMF),--libmf $(LIBMF))
	python bench/ranking.py
	python bench/waiting.py --rounds $(ROUNDS) --large
	python bench/latency.py
	python bench/history.py
	python bench/tour.py

.venv-peers/.installed: bench/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	touch $@

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install -q -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(VENV)/bin/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

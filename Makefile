PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test bench man clean

demo: $(VENV)/installed
	mkdir -p demo
	$(BIN)/discclass fit sample_data/catalog.fits --survey sdss --size size -o demo/model.fits
	$(BIN)/discclass classify sample_data/catalog.fits -m demo/model.fits --keep id,class -o demo/classes.fits
	$(BIN)/discclass inspect demo/classes.fits --truth class --plot demo/classes.png

test: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal

bench: $(VENV)/installed-for-tests
	for name in accuracy speed discovery; do $(BIN)/python -m tests.benchmarks.$$name || exit; done

man: $(VENV)/installed
	$(BIN)/python -m discclass.cli.manual man

clean:
	rm -rf $(VENV) demo

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-for-tests: $(VENV)/installed
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

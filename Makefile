# Add key=value settings with ARGS, as in: make demo ARGS="data.speech=/data/LibriSpeech"
PYTHON ?= python3
SWEEP ?= localize
MODELS ?= default,srp-phat,loudest-node
NODES ?= 4,6,10,15,20,25,30
BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test floors lint sweep ablation bench gpu format

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/soundfence demo $(ARGS)

sweep: $(READY)
	$(BIN)/soundfence sweep "$(SWEEP)" $(if $(COUNT),--count $(COUNT)) $(if $(OUT),--out "$(OUT)") $(ARGS)

ablation: $(READY)
	out="$(or $(OUT),runs/$$(date +%Y%m%d-%H%M%S)-ablation)" && \
	$(BIN)/soundfence ablate localize/paper --model "$(MODELS)" --nodes $(NODES) \
		data.test_scenes=300 $(ARGS) --out "$$out" && \
	$(BIN)/soundfence report "$$out" --out "$$out/dashboard.html"

bench: $(READY)
	$(BIN)/soundfence bench $(ARGS)

gpu: $(READY)
	$(BIN)/soundfence reproduce simulator.backend=triton --figures results/gpu.json $(ARGS)

# The folders install under one name, so mypy reads them through a link with that name.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p build/links && ln -sfn ../.. build/links/soundfence
	$(BIN)/mypy

# Three workers keep two cores busy, since many tests wait for the processes that they start.
test: lint
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

# The tests, with the lowest version of each dependency that pyproject.toml allows.
floors:
	$(PYTHON) -m venv --clear build/floors
	sed -nE '/^dependencies/,/^]/s/ *"([a-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml \
		> build/floors/constraints.txt
	build/floors/bin/pip install --quiet --constraint build/floors/constraints.txt --editable ".[dev]"
	build/floors/bin/pytest --numprocesses 2 --dist worksteal $(ARGS)

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALLED := .venv/.installed
TORCH := $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
# A command that runs its arguments beside a throw-away Slurm. Leave it empty on a real cluster.
WITH_SLURM ?= ../shared/cluster/slurm.sh
# Options for `make bench`, such as --data-source DIR.
BENCH ?=

.PHONY: demo install lint test test-cluster bench

demo: $(INSTALLED)
	$(BIN)/cgcl run config/demo.yaml --cores $(CORES)

install: $(INSTALLED)

# PyPI's torch for Linux brings gigabytes of CUDA. Without a GPU or Slurm, try PyTorch's CPU build first.
$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null && ! timeout 5 sinfo >/dev/null 2>&1; then \
		$(BIN)/pip install --quiet --no-deps --retries 0 --timeout 10 --index-url $(CPU_TORCH_INDEX) '$(TORCH)' \
			|| echo "PyTorch's CPU index is out of reach; taking torch from pip's own index."; \
	fi
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

# That Slurm has no network, so WordNet is fetched first.
test-cluster: $(INSTALLED)
	@if [ -n "$(WITH_SLURM)" ] && ! { [ -x "$(WITH_SLURM)" ] && [ "$$(id -u)" = 0 ]; }; then \
		echo "Skipping the cluster tests: they need root and $(WITH_SLURM)."; \
	else \
		$(BIN)/python -c 'from pipeline_lib.data.wordnet import fetch_wordnet; fetch_wordnet(None)' && \
		OMP_NUM_THREADS=1 $(WITH_SLURM) $(BIN)/pytest -m cluster tests/cluster; \
	fi

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.run $(BENCH)

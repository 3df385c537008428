PYTHON ?= python3
BIN := .venv/bin
# These tests compare with values from a CPU, and fork processes, so they are shown no GPU.
PYTEST := CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=logical --maxprocesses=2 --dist=worksteal

.PHONY: setup demo docs test test-quick test-gpu gpu-report offline-wheels lint

setup: .venv/installed

# mmcv asks for OpenCV's desktop build, which cannot load on a server without libGL.
.venv/installed: setup.cfg pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	$(BIN)/python -c 'import cv2' || { \
		$(BIN)/python -m pip uninstall --yes opencv-python && \
		$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless && \
		$(BIN)/python -c 'import cv2'; }
	touch $@

demo: setup
	$(BIN)/ge2ae demo

docs: setup
	$(BIN)/mkdocs build

test: setup
	$(PYTEST) -m 'not gpu'

test-quick: setup
	$(PYTEST) -m 'not slow and not network and not gpu'

test-gpu: setup
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "PyTorch sees no GPU"'
	$(BIN)/pytest -m gpu

# These two take any Python, and never make an environment. Only the command line's variables count, as docs/gpus.md lists them.
flag = $(if $(and $(filter command,$(origin $2)),$(value $2)),--$1='$(subst ','\'',$(value $2))')
gpu-report offline-wheels: SHELL := bash

gpu-report:
	@source tools/python.sh && exec "$$PYTHON" -B -m tools.gpu_report $(call flag,stages,STAGES) $(call flag,data,DATA) \
		$(call flag,wheels,WHEELS) $(call flag,report,REPORT) $(call flag,size,SIZE) $(call flag,minutes,MINUTES) $(call flag,commit,COMMIT)

offline-wheels:
	@source tools/python.sh && exec "$$PYTHON" -B -m tools.offline_wheels $(call flag,wheels,WHEELS) $(call flag,have,HAVE) \
		$(call flag,python,FOR_PYTHON) $(call flag,arch,FOR_ARCH)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

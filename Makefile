PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-quick test-long lint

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

test: setup
	$(BIN)/pytest

test-quick: setup
	$(BIN)/pytest -m 'not slow and not long'

test-long: setup
	$(BIN)/pytest -m long --capture=no

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Each target makes its own virtual environment, with pip.
PYTHON ?= python3
# The tests start many Pythons, each of which would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo rclone test test-all test-bounds test-lowest lint reference wheel-check

demo: .venv-demo/ready
	.venv-demo/bin/torchdata-vision demo $(if $(LIST),"$(LIST)")

# Side by side, since many tests leave a core idle while they wait for a process.
test: .venv/ready
	$(MAKE) -s -j2 test-all test-bounds

test-all: .venv/ready
	.venv/bin/torchdata-vision compile
	.venv/bin/pytest -q -n 2 --dist worksteal

# The kernels' tests again, with Numba checking every index. That needs kernels of its own.
CHECKED = NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.venv/bounds-checked nice
test-bounds: .venv/ready
	$(CHECKED) .venv/bin/torchdata-vision compile
	$(CHECKED) .venv/bin/pytest -q -p no:cacheprovider tests/planning/test_pixels.py tests/decoding/test_jpeg.py tests/decoding/test_png.py tests/decoding/test_headers.py

# Every dependency at its lower bound. Run it after changing one; CI doesn't.
test-lowest: .venv-lowest/ready
	.venv-lowest/bin/pytest -q -n 2

# It serves S3 to the tests, which skip those cases without it.
rclone:
	test -x .venv-programs/bin/rclone || command -v rclone || micromamba create -q -y -p $(CURDIR)/.venv-programs -c conda-forge rclone

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

reference: .venv/ready
	.venv/bin/python docs/make_reference.py

wheel-check:
	PYTHON=$(PYTHON) .ci/check-wheel

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q -e ".[dev]"
	touch $@

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

.venv-lowest/ready: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	grep -oE '"[a-z][^"]*>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' > .venv-lowest/bounds.txt
	.venv-lowest/bin/pip install -q -c .venv-lowest/bounds.txt -e ".[dev]"
	touch $@

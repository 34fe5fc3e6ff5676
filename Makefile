# uv comes from PATH, or is installed beside the project, so that Python and make are all a machine needs.
UV := $(or $(shell command -v uv 2>/dev/null),.tools/uv/bin/uv)
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-all lint bench install schemas

# At a terminal the dashboard stays open until Ctrl-C; in a script the demo ends by itself.
demo: install
	$(BIN)/foreshock demo $$([ -t 0 ] || echo --once)

test: install
	$(PYTEST) -m "not slow"

# The quick tests come first, as a prerequisite, so `make test test-all` also runs each test once.
test-all: test
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

schemas: install
	$(BIN)/python -m foreshock.schemas.publish schemas

install: $(UV)
	$(UV) sync --locked

.tools/uv/bin/uv:
	python3 -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

# These are `make lint`, with the tools that `make setup` installs, so that a commit and CI judge alike.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^(ge2ae|results|tools)/.*\.py$
        pass_filenames: false
      - id: imports
        name: one-way imports
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: ^ge2ae/.*\.py$
        pass_filenames: false

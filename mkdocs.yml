site_name: ge2ae
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [tools/site_hooks.py]
theme: { name: readthedocs, highlightjs: false, navigation_depth: 2 }
extra_css: [site.css]
markdown_extensions: [toc: { permalink: true }]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
validation: { omitted_files: warn, unrecognized_links: warn, absolute_links: warn, anchors: warn }
not_in_nav: /repository/
nav:
  - Home: index.md
  - installing.md
  - Tutorials:
      - Choose an encoder and ship it: tutorials/choose-an-encoder.md
      - Test an idea against MAE: tutorials/test-an-idea.md
      - tutorials/run-the-paper.md
  - Guides:
      - data.md
      - groups.md
      - encoders.md
      - benchmarks.md
      - frozen.md
      - questions.md
      - leaderboard.md
      - mistakes.md
      - testing.md
      - exporting.md
      - python.md
      - pretraining.md
      - recipes.md
      - gpus.md
      - reliability.md
      - logging.md
      - analyses.md
      - openmmlab.md
  - Method and evidence:
      - method.md
      - The study: study.md
      - validation.md
  - Development:
      - extending.md
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md
  - Reference:
      - reference/glossary.md
      - reference/cli.md
      - reference/python.md
      - reference/plugins.md
      - reference/catalogue.md
      - reference/layouts.md
      - reference/tables.md
      - reference/data-options.md
      - reference/downloads.md
      - reference/splits.md
      - reference/encoders.md
      - reference/tasks.md
      - reference/configs.md
      - reference/suites.md
      - reference/leaderboard.md
      - reference/statistics.md
      - reference/checkpoints.md
      - reference/analyses.md
      - reference/openmmlab.md
      - reference/formats.md

site_name: ge2ae
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [tools/site_hooks.py]
theme: { name: readthedocs, highlightjs: false, navigation_depth: 2 }
extra_css: [site.css]
markdown_extensions: [toc: { permalink: true }]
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
      - pretraining.md
      - Encoders: encoders.md
      - frozen.md
      - recipes.md
      - benchmarks.md
      - leaderboard.md
      - python.md
      - gpus.md
      - reliability.md
      - logging.md
      - analyses.md
      - openmmlab.md
  - Method and evidence:
      - method.md
      - The study: study.md
      - results.md
      - speed.md
  - Reference:
      - reference/cli.md
      - reference/python.md
      - glossary.md
      - formats.md
      - architecture.md
      - repository/CONTRIBUTING.md
      - repository/CHANGELOG.md

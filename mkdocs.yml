site_name: ivnn_sysid
site_dir: build/site
use_directory_urls: false  # so that the site also opens from disk
strict: true
hooks: [docs/site_layout.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_", "!^(adopt|check_channels|identify_around_kept|sample_time|unbroken_experiments)$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

# Paths are from the repository's root: see docs/site_layout.py.
nav:
  - Home: README.md
  - From a log to a band:
      - docs/logs.md
      - docs/using.md
      - docs/feedback.md
      - docs/command-line.md
      - docs/guarantees.md
  - From a band to a controller:
      - docs/tuning.md
      - docs/control-design.md
      - docs/export.md
      - docs/online.md
      - docs/saving.md
  - Other models:
      - docs/models.md
      - docs/physics.md
      - docs/static-network.md
      - docs/fuel-cells.md
  - Reference:
      - docs/api.md
      - docs/method.md
      - docs/paper.md
      - docs/figures.md
      - datasets/README.md
      - docs/contributing.md
      - CHANGELOG.md

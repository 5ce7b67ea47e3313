site_name: sellgpu
site_dir: build/site
use_directory_urls: false # The pages then also open as files, with no server.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Getting started:
      - install.md
      - Tutorial: tutorial.md
      - switching.md
  - Guides:
      - Matrices:
          - guide.md
          - blocks.md
          - assembly.md
          - files.md
      - Linear systems:
          - spsolve.md
          - solvers.md
          - automatic.md
          - preconditioners.md
          - multigrid.md
          - saddle-points.md
          - edge-elements.md
          - factorisations.md
          - direct.md
      - spectra.md
      - eigs.md
      - pytorch.md
      - jax.md
      - distributed.md
      - vectors.md
      - command-line.md
  - Reference:
      - reference/sellgpu.md
      - reference/linalg.md
      - reference/torch.md
      - reference/jax.md
      - reference/mpi.md
      - reference/vector.md
      - performance.md
      - Changelog: CHANGELOG.md
  - Internals:
      - architecture.md
      - format.md
      - cpu.md
      - CONTRIBUTING.md
not_in_nav: |
  /examples/
exclude_docs: |
  /hooks.py
  __pycache__/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

hooks: [docs/hooks.py]
watch: [README.md, examples, sellgpu]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            members_order: alphabetical
            docstring_options:
              warn_missing_types: false
            extensions: [docs/hooks.py]
            filters: ["!^_"]
            inherited_members: true
            line_length: 100
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

site_name: autodiff
site_description: Automatic differentiation of plain NumPy code
# Links name files, so that the site opens from a folder as well as from a server.
use_directory_urls: false
hooks: [docs/site_hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, autodiff, examples]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # web fonts would need the network
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to light }

markdown_extensions:
  - admonition
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            # A docstring describes only the parameters that need it, and leaves their types to the signature.
            docstring_options: { warnings: false }
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - Start:
      - start.md
      - moving.md
  - Course:
      - course/index.md
      - course/1-chain-rule.md
      - course/2-forward-mode.md
      - course/3-reverse-mode.md
      - course/4-cost.md
      - course/5-nesting.md
      - course/6-double-backward.md
      - course/7-custom-gradients.md
      - course/8-finite-differences.md
      - course/9-reading-the-core.md
      - course/10-ties.md
      - course/11-backpropagation.md
      - course/12-your-own-engine.md
  - How-to:
      - Differentiating:
          - derivatives.md
          - jacobians.md
          - sparse.md
          - tapes.md
          - custom.md
      - Your code:
          - adapt.md
          - numpy.md
          - mutation.md
          - labels.md
          - scipy.md
          - solvers.md
          - odes.md
      - Running it:
          - jit.md
          - loops.md
          - vmap.md
          - checkpointing.md
          - training.md
          - concurrency.md
      - Looking and checking:
          - explaining.md
          - anomalies.md
          - checking.md
          - command-line.md
      - Going further:
          - taylor.md
          - implicit.md
          - special-points.md
          - conventions.md
          - extending.md
  - Examples: source/examples/README.md
  - Reference:
      - reference/index.md
      - reference/derivatives.md
      - reference/matrices.md
      - reference/tapes.md
      - reference/custom.md
      - reference/compiling.md
      - reference/explaining.md
      - reference/checking.md
      - reference/training.md
      - reference/extend.md
      - reference/research.md
  - Background:
      - limits.md
      - performance.md
      - semantics.md
      - mathematics.md
      - checker-accuracy.md
      - architecture.md
      - testing.md

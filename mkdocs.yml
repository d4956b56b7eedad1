site_name: gdpar
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: mkdocs
  highlightjs: false  # it would load scripts from another host
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/reference.py
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_if_no_docstring: true
            separate_signature: true
nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Multilevel models: guides/multilevel.md
      - Priors: guides/priors.md
      - Smooths: guides/smooths.md
      - Ratings and choices: guides/categories.md
      - Time, maps and Gaussian processes: guides/latent-fields.md
      - When a fit warns: guides/fitting.md
      - Checking and comparing: guides/checking.md
      - Predictions and effects: guides/results.md
      - Plots: guides/plots.md
      - Dependent data: guides/dependence.md
      - Treatment effects: guides/causal.md
      - Saving and pinning: guides/saving.md
      - Coming from R: guides/coming-from-r.md
      - Examples: examples.md
  - Reference:
      - The model: reference/model.md
      - Formulas: reference/formulas.md
      - Data: reference/data.md
      - Families: reference/families.md
      - Empirical Bayes and Laplace: reference/empirical-bayes.md
      - Hypernetworks: reference/hypernetworks.md
      - Validity of the reference: reference/validity.md
      - Simulation-based calibration: reference/calibration.md
      - Composing samplers: reference/composition.md
      - The geometry engine: reference/geometry.md
      - API: reference/api.md
      - Limits: reference/limits.md
      - Evidence:
          - Speed: evidence/speed.md
          - Accuracy: evidence/accuracy.md
  - Internals:
      - Architecture: internals/architecture.md

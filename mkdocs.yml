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
      - Write a model:
          - Multilevel models: guides/multilevel.md
          - Slopes that follow a group's level: guides/reference-model.md
          - Counts, proportions and unequal spread: guides/outcomes.md
          - Ratings and choices: guides/categories.md
          - Survival and censoring: guides/survival.md
          - Meta-analysis: guides/meta-analysis.md
          - Smooths: guides/smooths.md
          - Time series, maps and Gaussian processes: guides/latent-fields.md
          - Priors: guides/priors.md
          - Missing data: guides/missing-data.md
      - Check it:
          - When a fit warns, fails or is slow: guides/fitting.md
          - Checking and comparing: guides/checking.md
          - Clustered, serial and spatial errors: guides/dependence.md
      - Report it:
          - Predictions and effects: guides/results.md
          - Treatment effects: guides/causal.md
          - Saving and pinning: guides/saving.md
      - Coming from:
          - lme4, brms and bambi: guides/coming-from-lme4.md
          - R's gdpar: guides/coming-from-r.md
      - Case studies:
          - Growth curves: cases/growth.md
          - A panel with clustered errors: cases/panel.md
          - An ordinal rating: cases/rating.md
          - Survival: cases/survival.md
          - A meta-analysis: cases/meta-analysis.md
          - Post-stratification: cases/post-stratification.md
  - Reference:
      - Models:
          - The model: reference/model.md
          - Formulas: reference/formulas.md
          - Terms: reference/terms.md
          - Families: reference/families.md
          - Data: reference/data.md
      - Fitting:
          - Estimators: reference/estimators.md
          - The Stan program: reference/stan.md
          - Empirical Bayes and audits: reference/empirical-bayes.md
          - Hypernetworks: reference/hypernetworks.md
          - The geometry engine: reference/geometry.md
          - Composing samplers: reference/composition.md
      - After the fit:
          - Results: reference/results.md
          - Plots: reference/plots.md
          - Residuals, cross-validation and robust errors: reference/checks.md
          - Validity of the reference: reference/validity.md
          - Simulation-based calibration: reference/calibration.md
          - Files: reference/files.md
      - API: reference/api.md
      - Limits: reference/limits.md
      - Evidence:
          - Speed: evidence/speed.md
          - Accuracy: evidence/accuracy.md
          - Each method: evidence/methods.md
  - Internals:
      - Architecture: internals/architecture.md
      - Samplers: internals/samplers.md
      - Algorithms: internals/algorithms.md
      - Tests: internals/tests.md

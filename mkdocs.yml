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
  - Start:
      - Overview: index.md
      - A first fit: getting-started.md
      - Examples: examples.md
      - Coming from R: coming-from-r.md
  - Write a model:
      - The model: model.md
      - Formulas and specifications: specifications.md
      - Data and terms: data.md
      - Families: families.md
      - Multilevel models: multilevel.md
      - Smooths: smooths.md
      - Latent fields: latent-fields.md
      - Hypernetworks: hypernetworks.md
  - Fit it:
      - How fitting works: fitting.md
      - Empirical Bayes and Laplace: empirical-bayes.md
      - Hard posteriors: geometry.md
      - Composing samplers: composition.md
  - Check it:
      - Residuals and cross-validation: checking.md
      - Dependent data: dependence.md
      - Validity of the reference: validity.md
      - Calibration: calibration.md
  - Use it:
      - Working with a fit: results.md
      - Plots: plots.md
      - Treatment effects: causal.md
      - Saving and pinning: saving.md
  - Reference:
      - API: api.md
      - File formats and limits: limits.md
      - Speed: speed.md
      - Recovery of known truths: recovery.md
      - Architecture: architecture.md

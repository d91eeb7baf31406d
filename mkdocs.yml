site_name: hint_lightning
theme: readthedocs
exclude_docs: "*.py*"
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Getting started: index.md
  - Tutorial: tutorial.md
  - Which measure, which method?: choosing.md
  - Glossary: glossary.md
  - Reading the pictures: pictures.md
  - Whole layers: layers.md
  - Emergence: emergence.md
  - The explorer: explorer.md
  - How to:
      - how-to/freeze.md
      - how-to/results.md
      - how-to/reliance.md
      - how-to/names.md
      - how-to/watermark.md
      - how-to/hierarchy.md
      - how-to/steps.md
      - how-to/labels.md
      - how-to/models.md
      - how-to/attributes.md
      - how-to/segments.md
      - how-to/no-classifier.md
      - how-to/trainers.md
      - how-to/images.md
      - how-to/checkpoints.md
  - Methods:
      - methods/hint.md
      - methods/patterns.md
      - methods/shortcuts.md
      - methods/causal.md
      - methods/bottleneck.md
      - methods/min-entropy.md
  - Performance: performance.md
  - Limits: limits.md
  - Troubleshooting: troubleshooting.md
  - API reference: reference.md
  - Architecture and contributing: architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            members_order: source
            extensions: [docs/examples_as_code.py]
            # Members that serve the package itself. They are not public, so tests/compatibility does not hold them.
            filters:
              - "!^_[^_]"
              - "!^(to_record|from_record|to_json|from_json|from_values|append|move_to|rewind|refresh)$"
              - "!^(call|request|column|has_reliance|with_classifier|with_more_classes|concepts_at|coder|observe)$"
              - "!^(on_.*|.*_step|configure_optimizers|requires_grad_)$"

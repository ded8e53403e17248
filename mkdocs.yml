site_name: gaussgm
strict: true
theme: readthedocs
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            inherited_members: true
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            heading_level: 3
            members_order: source
            filters: ["!^_"]
            docstring_options: { warn_missing_types: false }
nav:
  - index.md
  - concepts.md
  - Graphs:
      - models.md
      - online.md
      - engines.md
      - belief-propagation.md
      - analysis.md
  - Series:
      - dynamical-systems.md
      - fitting.md
      - tracking.md
  - In and out:
      - pictures.md
      - files.md
      - command-line.md
  - Reference:
      - coming-from.md
      - reference.md
      - results.md
  - Inside:
      - exact-method.md
      - kalman-method.md
      - architecture.md
      - benchmarks.md
exclude_docs: "*.py"

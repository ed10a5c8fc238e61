site_name: gantrain
use_directory_urls: false # So that the site opens from a folder, with no server.
exclude_docs: |
  reference.py
  __pycache__/
validation:
  not_found: warn
  anchors: warn

theme:
  font: false
  features: [navigation.tabs, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - macros: { module_name: docs/reference, render_by_default: false }
  - mkdocstrings:
      handlers:
        python:
          options:
            # The losses and the recipes get their signatures and arguments when they are imported.
            force_inspection: true
            extensions: [docs/reference.py]
            show_source: false
            show_bases: false
            show_root_toc_entry: false
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }

nav:
  - Home: index.md
  - Tutorials:
      - tutorials/first-gan.md
      - tutorials/your-photographs.md
      - tutorials/translation.md
      - tutorials/new-loss.md
  - How to:
      - how-to/add-a-loss.md
      - how-to/add-a-hook.md
      - how-to/add-a-metric.md
      - how-to/add-a-recipe.md
      - how-to/add-an-update-rule.md
      - how-to/debug-a-run.md
      - how-to/compare-with-papers.md
      - Run on a CPU, a GPU or a cluster: machines.md
      - Use several devices: distributed.md
      - Port a TF-GAN script: migration.md
      - examples.md
  - Reference:
      - Topics:
          - training.md
          - losses.md
          - families.md
          - features.md
          - architectures.md
          - recipes.md
          - photographs.md
          - translation.md
          - estimator.md
          - cli.md
          - comparing.md
          - datasets.md
          - runs.md
          - exports.md
          - evaluation.md
          - tensorboard.md
          - recording.md
          - diagnosis.md
      - Names:
          - reference/gantrain.md
          - reference/losses.md
          - reference/losses.wargs.md
          - reference/data.md
          - reference/networks.md
          - reference/features.md
          - reference/hooks.md
          - reference/eval.md
          - reference/debug.md
          - reference/recipes.md
          - reference/estimator.md
      - reference/commands.md
  - Explanation:
      - design.md
      - promises.md
      - formats.md
      - benchmarks.md

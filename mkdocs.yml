site_name: lit_aug
site_description: Lightning data modules that augment whole batches on the device, differently for every sample

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight, toc.follow]

nav:
  - Getting started:
      - Overview: index.md
      - getting-started.md
      - gallery.md
  - Guides:
      - Augmenting:
          - Adopting lit_aug: adopting.md
          - transforms.md
          - data-modules.md
          - recipes.md
          - policies.md
          - policy-learning.md
          - targets.md
          - video.md
          - medical.md
      - Training:
          - classification.md
          - colorization.md
          - fine-tuning.md
          - callbacks.md
          - metrics.md
          - multi-gpu.md
          - research.md
      - Using a model:
          - deploying.md
          - painting.md
  - Reference:
      - Python API:
          - lit_aug: api/lit_aug.md
          - transforms: api/transforms.md
          - recipes: api/recipes.md
          - functional: api/functional.md
          - engine: api/engine.md
          - datasets: api/datasets.md
          - metrics: api/metrics.md
          - nn: api/nn.md
      - Running:
          - command-line.md
          - reference/checkpoints.md
          - reference/callbacks.md
          - reference/distributed.md
      - Data:
          - files.md
          - formats.md
          - reference/labels.md
          - reference/data-modules.md
      - Transforms:
          - reference/pipelines.md
          - reference/roles.md
          - reference/ops.md
          - reference/policy-learning.md
          - reference/medical.md
      - Other libraries:
          - from-torchvision.md
          - reference/from-other-libraries.md
          - reference/compatibility.md
      - The project:
          - speed.md
          - architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

watch: [lit_aug]

plugins:
  - search:
      separator: '[\s\-,.:()`]+'  # so that a class is found without its module
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              # A constructor that comes from torch cannot be read here. tests/test_docstrings.py checks the arguments.
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            line_length: 80
            members: false  # an entry lists its public members itself
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

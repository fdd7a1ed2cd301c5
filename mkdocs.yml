site_name: treadle
site_dir: build/site
use_directory_urls: false # so that the site also works as plain files
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from elsewhere
hooks: [scripts/manual.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            show_root_heading: true
            show_attribute_values: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: true
            filters: ["!^_"]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/
nav:
  - index.md
  - start.md
  - Using kernels: [jit.md, arrays.md, pytorch.md, shipping.md, cpp.md, command_line.md, tvm.md]
  - Writing kernels: [te.md, script.md, automatic.md, schedule.md, tuning.md, pipelines.md, tensor_cores.md, native.md, tiles.md, hopper.md, simulator.md]
  - Reference: [runtime.md, targets.md, cache.md, primitives.md, traces.md, formats.md, numerics.md, limits.md, api.md]
  - About: [performance.md, architecture.md, repository/CONTRIBUTING.md]

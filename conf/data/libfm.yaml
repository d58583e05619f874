# Lines of `label index:1 index:1 ...`, with one feature for each field, in the same order on every line.
defaults:
  - table

name: libfm
label: label
format: {kind: libfm}

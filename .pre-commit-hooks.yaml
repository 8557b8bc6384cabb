# A pin in one file is judged against all the others, so the hook takes no file names.
- id: wheelpin-audit
  name: wheelpin audit
  description: Find pin drift and calls that a pinned version rejects.
  entry: wheelpin audit
  language: python
  language_version: python3.14
  pass_filenames: false
  require_serial: true
  always_run: true  # also when a commit only deletes a file

"""Reading the files that users bring: YAML, JSON, tables, values and Python.

`usercode` imports and calls users' Python. The rest tells whether that code, or anything that it
depends on, has changed since an earlier run:

- Its source has a hash (`codehash`), as does a Python object (`objects`).
- `reach` finds the statements that belong to each agent, tool or check. From those come the files
  and variables that it names (`filenames`, `variables`), or may read out of sight (`unseen`).
- `read_hooks` sees which files it opens as it runs, and `reads` keeps the record.
- `states` hashes each of those files and variables.
"""

"""The reader of what Huawei's parser made: its databases and its text exports.

Each file is first loaded into a scratch database (`workspace`), which spills to disk. So a file is known to
be sound before any of its rows is stored, and memory is bounded whatever its size. The module that knows
the file then says in SQL how the model's tables follow from it, and `run` writes them.
"""

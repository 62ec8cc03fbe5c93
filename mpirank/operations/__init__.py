"""What a user can ask for, each once and with all its checks. Both front ends come here.

Every operation is collective. Its `data`, `test`, `valid` and `history` are anything that `read_data` takes,
and are read by its `reading`. A model is a `Model`, or the path of one.
"""

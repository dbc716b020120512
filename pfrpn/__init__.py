"""The `pfrpn` command.

It is a package of its own so that it can parse its arguments before `modeling_pfrpn`, and with it PyTorch, is imported.
"""

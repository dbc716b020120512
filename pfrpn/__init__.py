"""The `pfrpn` command.

This folder is also installed as the top-level package `pfrpn`, so that the command can parse its arguments before
`modeling_pfrpn`, and with it PyTorch, is imported.
"""

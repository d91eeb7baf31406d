"""The work behind each command of ``hint-lightning``. They import torch, so the parser loads them late."""

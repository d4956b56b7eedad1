"""Penalised likelihood with smoothing chosen by REML: ``path="vcm"``."""

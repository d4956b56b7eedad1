"""Simulation-based calibration: do the true values rank uniformly among the draws?"""

"""Figures from plain arrays: rates with their intervals, accuracy, thresholds and PSNR."""

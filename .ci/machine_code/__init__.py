"""Predicts from sm_90 machine code whether each streaming kernel can keep up with memory."""

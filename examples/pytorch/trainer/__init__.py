"""The parts of ppo.py."""

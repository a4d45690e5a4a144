# The PPO tutorial and the failure examples.

"""The runtimes that tflare is compared with, and their recorded baselines."""

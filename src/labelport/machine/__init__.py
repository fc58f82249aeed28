"""What this machine has: cores, GPUs and libraries."""

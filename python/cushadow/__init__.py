"""A memory sanitizer for unmodified CUDA programs. See `python -m cushadow --help`."""

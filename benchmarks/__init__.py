"""Speed, memory and alert-quality measurements. `python -m benchmarks --help` lists the first."""

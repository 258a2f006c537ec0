"""What the speed benchmarks share: the model server, the three contenders, and how figures are reported."""

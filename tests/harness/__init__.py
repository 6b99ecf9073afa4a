"""A stand-in cluster, a workload with known memory use, and assertions on both."""

"""What tests and benchmarks share: tiny models, a stand-in hub and slow references."""

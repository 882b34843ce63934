"""The reference-free reward of Keep it Simple (Laban et al. 2021), and the rewriting that it judges."""

"""MSCCL++ plans, their manifests, and topologies, as JSON."""

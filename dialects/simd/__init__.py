"""The `simd` dialect, and the building of scalar and vector arithmetic."""

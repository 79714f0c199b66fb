"""The `dist` dialect: meshes, and tensors that are placed on them."""

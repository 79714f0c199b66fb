"""Python in. A jitted call imports the modules that need xDSL only when something compiles."""

"""Python in. Only `build_ir` and `lowered` import xDSL, and only when something compiles."""

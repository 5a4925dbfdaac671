"""The `docker` backend. It shares no files with the engine, which may be in a virtual machine or on another host."""

"""The processes, devices and global state in which fits run."""
